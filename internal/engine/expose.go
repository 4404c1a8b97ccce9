package engine

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/kernel"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// This file is the owner's side of native transfers. All but hold run under the progress lock.

// exposures lists the peers that reach a region with no work by its owner.
type exposures struct {
	exposed  []*exposure
	revoking bool           // no more are made
	held     transport.Held // the device that does the region's atomics, if one does
}

type exposure struct {
	transport.Exposure
	to       *Endpoint
	enforced bool    // closing it stops the peer
	quiet    bool    // the peer has said that it has finished
	notice   Request // that asked it to
	asked    bool
}

// expose returns the transport's key to r, or nil.
func (r *Region) expose(e *Endpoint) (key []byte) {
	accessor, ok := e.conn.(transport.Accessor)
	if !ok || len(r.mem) == 0 || r.revoking {
		return nil
	}
	if i := slices.IndexFunc(r.exposed, func(x *exposure) bool { return x.to == e }); i >= 0 {
		return r.exposed[i].Key()
	}
	// A window ends when all its ranks agree, but any other region at any moment.
	rights := transport.Rights{ReadOnly: r.options.ReadOnly, Revocable: len(r.options.Members) == 0, Atomics: r.held != nil}
	x, err := accessor.Expose(r.mem, rights)
	if err != nil {
		r.worker.warnExposure.Do(func() {
			r.worker.context.settings.Log.Warn("peers will reach a region by messages", "transport", e.Transport(), "error", err)
		})
	}
	if err != nil || x == nil {
		return nil
	}
	_, enforced := e.conn.(transport.Offload)
	r.exposed = append(r.exposed, &exposure{Exposure: x, to: e, enforced: enforced})
	return x.Key()
}

// Quiet says that no peer will touch r again.
func (r *Region) Quiet() {
	r.worker.lock()
	defer r.worker.unlock()
	for _, x := range r.exposed {
		x.quiet = true
	}
}

// revokePatience is how long Close waits for peers to stop reaching a region
// natively. A device fails the connection of one that goes on after that.
const revokePatience = time.Second

// revoke asks the peers to stop, and returns the requests that they answer when they have.
func (r *Region) revoke() (notices []Request) {
	r.worker.lock()
	defer r.worker.unlock()
	r.revoking = true
	for _, x := range r.exposed {
		if !x.quiet && !x.asked {
			x.notice, x.asked = x.to.notify(wire.Header{Type: wire.Revoke, Target: r.key.Region})
		}
		notices = append(notices, x.notice)
	}
	return notices
}

// stranded keeps the memory of windows that were freed while a peer might still
// copy into it. The collector must never reuse it.
var stranded struct {
	sync.Mutex
	memory [][]byte
}

func (x *exposure) harmless() bool {
	return x.enforced || x.quiet || x.to.hungUp || x.asked && x.notice.finished() && x.notice.result() == nil
}

// unexpose closes the exposures that a test picks.
func (r *Region) unexpose(picks func(*exposure) bool) {
	var errs error
	strand := false
	r.exposed = slices.DeleteFunc(r.exposed, func(x *exposure) bool {
		if !picks(x) {
			return false
		}
		errs, strand = errors.Join(errs, x.Close()), strand || !x.harmless()
		return true
	})
	if strand {
		stranded.Lock()
		stranded.memory = append(stranded.memory, r.mem)
		stranded.Unlock()
	}
	r.warnIf(errs)
}

func (r *Region) warnIf(err error) {
	if err != nil {
		r.worker.context.settings.Log.Warn("releasing a region from a transport", "error", err)
	}
}

// hold gives r's atomics to a device, if there is one that can do them.
func (r *Region) hold() error {
	if address(r.mem)%8 != 0 {
		return fault.Invalid("device atomics need memory that is aligned to 8 bytes")
	}
	for _, t := range r.worker.context.transports {
		if loopback, ok := t.(transport.Loopback); ok {
			held, err := loopback.Hold(r.worker.life, r.mem)
			if err == nil {
				r.held = held
			}
			if !errors.Is(err, status.ErrUnavailable) {
				return err
			}
		}
	}
	return nil
}

// applyOnDevice is applyAtomic for a region whose atomics a device does.
func (e *Endpoint) applyOnDevice(h *wire.Header, r *Region, offset, n int, src []byte) error {
	if !DeviceDoes(kernel.Op(h.Op), kernel.Kind(h.Kind), h.Type) {
		return fault.Invalid("the window's atomics are the device's, which has no %v on %v", kernel.Op(h.Op), kernel.Kind(h.Kind))
	}
	var olds []byte
	if h.Type != wire.Accumulate {
		olds = e.worker.scratch[:0]
	}
	for at := 0; at < n; at += 8 {
		old, err := r.held.Apply(deviceAtomic(h, offset+at, src[min(at, len(src)):]))
		if err != nil {
			return err
		}
		if h.Type != wire.Accumulate {
			olds = binary.NativeEndian.AppendUint64(olds, old)
		}
	}
	if h.Type != wire.Accumulate {
		e.worker.scratch = olds
		e.answer(h.ID, h.Units(), olds)
	}
	return nil
}
