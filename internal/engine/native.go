package engine

import (
	"slices"
	"sync"

	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/wire"
)

// A native transfer is a put or get that the transport does by itself, with no
// frame. It keeps its place on the lane: it starts only when every frame before
// it has been served, and nothing after it starts until it has finished.

// nativeLane is under the endpoint's mutex.
type nativeLane struct {
	framed  uint64 // the sequence number of the last request that went as a frame
	fenced  uint64 // and of the last that a flush was sent after, for a native transfer's sake
	copied  bool   // this pump has moved a piece
	pending bool   // and the next could move another
}

// emitNative moves one piece of o. It moves only one in a pump, because the
// reader needs the mutex too.
func (e *Endpoint) emitNative(o *op) bool {
	if o.remote.revoked {
		o.native = nil // frames will bring the reason
		return true
	}
	if e.framed > e.completed {
		e.fence()
		return false
	}
	if e.copied {
		if e.pending = true; !e.listed {
			e.enlist()
		}
		return false
	}
	var (
		n      = min(o.left, wire.MaxBulk)
		offset = int(o.head.Offset)
		err    error
	)
	if o.head.Type == wire.Put {
		n, err = o.native.Write(offset, o.src[:n])
		o.src = o.src[n:]
	} else {
		n, err = o.native.Read(offset, o.dst[o.got:][:n])
		o.got += n
	}
	e.copied, o.left, o.head.Offset = true, o.left-n, uint64(offset+n)
	if err != nil {
		o.native = nil // frames will do it, or find out what is wrong with the peer
	} else if o.left == 0 {
		e.completed = o.sequence
	}
	return true
}

// fence sends a flush that nobody waits for, unless one is on its way.
func (e *Endpoint) fence() {
	if e.fenced == e.framed || e.credit[wire.ClassWindow] < wire.Overhead {
		return
	}
	o := e.worker.newOp(true)
	o.endpoint, o.head.Type, o.replied, o.sequence = e, wire.Flush, true, e.framed
	e.occupy(o)
	e.spend(o, &o.head)
	e.out.add(&o.head, nil)
	e.fenced = e.framed
}

// expose offers a window's ordinary memory to a peer that can copy it directly.
// A region that is no window may be closed at any moment, which such a peer would not see in time.
func (r *Region) expose(e *Endpoint) (key []byte) {
	accessor, ok := e.conn.(transport.Accessor)
	if !ok || len(r.options.Members) == 0 || len(r.mem) == 0 {
		return nil
	}
	if key = accessor.Expose(r.mem); key != nil {
		r.accessors = append(r.accessors, e)
	}
	return key
}

// Quiet says that no peer will touch r again.
func (r *Region) Quiet() {
	r.worker.lock()
	defer r.worker.unlock()
	r.accessors = nil
}

// stranded keeps the memory of windows that were freed while a peer might still
// copy into it. The collector must never reuse it.
var stranded struct {
	sync.Mutex
	memory [][]byte
}

// revoke tells the peers that reach r natively to stop, which they may not hear at once.
func (r *Region) revoke() {
	if slices.ContainsFunc(r.accessors, func(e *Endpoint) bool { return !e.hungUp }) {
		stranded.Lock()
		stranded.memory = append(stranded.memory, r.mem)
		stranded.Unlock()
	}
	for _, e := range r.accessors {
		e.tell(wire.Header{Type: wire.Revoke, Target: r.key.Region}, nil)
	}
}

func (e *Endpoint) onRevoke(h *wire.Header) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for r := range e.remotes {
		r.revoked = r.revoked || r.key.Region == h.Target
	}
}

func (r *Remote) reachNative(key []byte) {
	e := r.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if accessor, ok := e.conn.(transport.Accessor); ok {
		var err error
		if r.native, err = accessor.Reach(key, r.size); err != nil {
			e.worker.context.settings.Log.Debug("a region will be reached by messages", "error", err)
		}
	}
}
