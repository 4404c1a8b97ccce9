package engine

import (
	"bytes"
	"slices"

	"github.com/oriel-hpc/oriel/internal/control"
	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/kernel"
	"github.com/oriel-hpc/oriel/internal/race"
	"github.com/oriel-hpc/oriel/internal/wire"
)

// This file is the target's side of the lane. All of it runs under the progress lock.
//
// A peer's requests take effect strictly in order. One that cannot be served
// yet joins a backlog, with all that follow it, and the reader reads on; the
// peer's credit bounds the backlog.

// maxAnswers bounds the replies that wait for a peer that does not read.
const maxAnswers = 16 << 20

type stalled struct {
	head    wire.Header
	payload []byte
	cost    int
}

func (e *Endpoint) laneStalled() bool { return len(e.in.backlog) > 0 || e.laneHeld() }

// laneHeld reports whether a reply is still reading a region. Nothing later
// may then change that memory, or tell anyone else that they may.
func (e *Endpoint) laneHeld() bool {
	if e.regionLoans.Load() == 0 {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pump()
	return e.regionLoans.Load() > 0
}

func (e *Endpoint) onLane(head *wire.Header, payload []byte) {
	h, cost := *head, head.Cost()
	if !e.laneStalled() && e.serve(&h, &payload) {
		e.refund(wire.ClassWindow, cost)
		return
	}
	if len(e.in.backlog) == 0 {
		e.worker.stalled = append(e.worker.stalled, e)
		e.worker.rouseSleeper()
	}
	e.in.backlog = append(e.in.backlog, stalled{h, slices.Clone(payload), cost})
}

func (w *Worker) retryStalled() (moved bool) {
	w.stalled = slices.DeleteFunc(w.stalled, func(e *Endpoint) bool {
		served := 0
		for ; served < len(e.in.backlog) && !e.laneHeld(); served++ {
			s := &e.in.backlog[served]
			if !e.serve(&s.head, &s.payload) {
				break
			}
			e.refund(wire.ClassWindow, s.cost)
		}
		e.in.backlog = slices.Delete(e.in.backlog, 0, served)
		e.writeAnswers()
		moved = moved || served > 0
		return len(e.in.backlog) == 0
	})
	return moved
}

// serve carries out a request, or refuses it. If it reports false, h and
// payload are what remains to be done.
func (e *Endpoint) serve(h *wire.Header, payload *[]byte) (finished bool) {
	var err error
	switch h.Type {
	case wire.Put:
		var mem []byte
		if _, mem, err = e.worker.locate(h, len(*payload)); err == nil {
			copy(mem, *payload)
		}
	case wire.Get:
		finished, err = e.serveGet(h)
		if err == nil {
			return finished
		}
	case wire.Accumulate, wire.Fetch, wire.Load, wire.CompareSwap:
		finished, err = e.serveAtomic(h, payload)
		if err == nil {
			return finished
		}
	case wire.Flush:
		race.Sync()
		e.answer(h.ID, 1, nil)
	case wire.Open:
		var r *Region
		if r, err = e.worker.region(h); err == nil && r.key.Nonce == h.Offset {
			e.answer(h.ID, 1, r.grant(e).Encode())
		} else {
			err = errRegionClosed
		}
	default:
		err = e.serveMember(h)
	}
	if err != nil {
		e.refuse(h, err)
	}
	return true
}

// refuse reports a failed request: in its reply, or to the next flush if it has none.
func (e *Endpoint) refuse(h *wire.Header, err error) {
	reply, text := errorReply(h.ID, h.Units(), err)
	if h.ID == 0 {
		reply.Type, reply.Target = wire.Fault, h.Target
	}
	e.mu.Lock()
	e.addFree(&reply, text)
	e.mu.Unlock()
	e.in.answered = true
}

func (e *Endpoint) serveGet(h *wire.Header) (finished bool, err error) {
	r, mem, err := e.worker.locate(h, int(h.Length))
	if err != nil {
		return true, err
	}
	reply := wire.Header{Type: wire.Reply, ID: h.ID, Length: h.Length, Offset: uint64(h.Length)}
	e.in.answered = true
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.out.length > maxAnswers:
		return false, nil
	case len(mem) <= copyLimit || e.saidBye:
		e.addFree(&reply, mem)
	default:
		e.out.lend(&reply, loan{data: mem, region: r})
		e.regionLoans.Add(1)
	}
	return true, nil
}

func (e *Endpoint) serveAtomic(h *wire.Header, payload *[]byte) (finished bool, err error) {
	w := e.worker
	op, kind, n := kernel.Op(h.Op), kernel.Kind(h.Kind), int(h.Length)
	if h.Type == wire.CompareSwap {
		n /= 2
	}
	if !kernel.Suits(op, kind) || n%kind.Size() != 0 || h.Offset%uint64(kind.Size()) != 0 ||
		h.Type == wire.CompareSwap && int(h.Length) != 2*kind.Size() {
		return true, fault.Invalid("%v on %d bytes of %v at offset %d", op, n, kind, h.Offset)
	}
	r, mem, err := w.locate(h, n)
	if err != nil {
		return true, err
	}
	for len(mem) > 0 {
		span := mem[:control.SpanAt(int(h.Offset), len(mem))]
		stripe := r.control.Stripe(int(h.Offset))
		if !stripe.Spin(w.self.number) {
			return false, nil
		}
		if h.Type != wire.Accumulate {
			w.scratch = append(w.scratch[:0], span...)
		}
		units := len(span)
		switch h.Type {
		case wire.CompareSwap:
			if units = 1; bytes.Equal(span, (*payload)[:n]) {
				copy(span, (*payload)[n:])
			}
		case wire.Accumulate, wire.Fetch:
			kernel.Apply(op, kind, span, (*payload)[:len(span)])
			*payload = (*payload)[len(span):]
		}
		stripe.Unlock()
		if h.Type != wire.Accumulate {
			e.answer(h.ID, units, w.scratch)
		}
		mem = mem[len(span):]
		h.Offset, h.Length = h.Offset+uint64(len(span)), h.Length-uint32(len(span))
	}
	return true, nil
}

// serveMember carries out the requests that only a window's ranks may make.
func (e *Endpoint) serveMember(h *wire.Header) error {
	r, err := e.worker.region(h)
	if err != nil {
		if h.ID == 0 {
			return nil // the last word on a lock may cross the window's end
		}
		return err
	}
	if h.Type == wire.CancelLock {
		r.cancelLock(e, uint32(h.Offset))
		return nil
	}
	if h.Offset >= uint64(len(r.options.Members)) || r.options.Members[h.Offset] != e.rank {
		return fault.Invalid("the sender is not rank %d of this window", h.Offset)
	}
	member := int(h.Offset)
	switch h.Type {
	case wire.Signal:
		if control.Counter(h.Op) >= control.Counters {
			return fault.Invalid("there is no counter %d", h.Op)
		}
		r.control.Raise(control.Counter(h.Op), member)
		e.worker.signal(&r.event)
		return nil
	case wire.Unlock:
		return r.unlock(h.Op != 0, member)
	}
	return r.lock(lockRequest{e, h.ID, h.Op != 0, member}, h.Type == wire.TryLock)
}
