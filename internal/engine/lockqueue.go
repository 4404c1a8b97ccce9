package engine

import (
	"fmt"
	"slices"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// maxLockWaiters bounds the requests that wait for one lock.
const maxLockWaiters = 1 << 20

// A lockQueue makes a region's lock fair: it grants it in the order asked.
type lockQueue struct {
	waiting []lockRequest
	poison  error // a holder died, so what the lock guards may be half written
}

type lockRequest struct {
	from      *Endpoint
	id        uint32
	exclusive bool
	member    int
}

func (r *Region) lock(q lockRequest, try bool) error {
	switch {
	case r.poison != nil:
		return r.poison
	case r.control.TryLock(q.exclusive, q.member):
		q.from.answer(q.id, 1, nil)
	case try:
		return wire.ErrBusy
	case len(r.waiting) == maxLockWaiters:
		return fmt.Errorf("%w: %d callers wait for this lock already", status.ErrLimit, maxLockWaiters)
	default:
		// A holder that leaves after this sees the mark, and advance sees one that left before.
		r.control.SetQueued(true)
		r.waiting = append(r.waiting, q)
		r.advance()
	}
	return nil
}

func (r *Region) unlock(exclusive bool, member int) error {
	if !r.control.Holds(exclusive, member) {
		return fault.Invalid("unlock of a lock that is not held")
	}
	if r.control.Unlock(exclusive, member) {
		r.advance()
	}
	return nil
}

// advance grants the lock to as many of the first waiters as can hold it.
func (r *Region) advance() {
	for len(r.waiting) > 0 {
		q := r.waiting[0]
		if !r.control.Grant(q.exclusive, q.member) {
			return
		}
		// Before the grant leaves, so that its Unlock need not come here.
		if r.waiting = r.waiting[1:]; len(r.waiting) == 0 {
			r.control.SetQueued(false)
		}
		q.from.tell(wire.Header{Type: wire.Reply, ID: q.id, Offset: 1}, nil)
	}
	r.control.SetQueued(r.poison != nil)
}

func (r *Region) cancelLock(e *Endpoint, id uint32) {
	if i := slices.IndexFunc(r.waiting, func(q lockRequest) bool { return q.from == e && q.id == id }); i >= 0 {
		r.waiting = slices.Delete(r.waiting, i, i+1)
		r.advance()
		e.tell(errorReply(id, 1, wire.ErrBusy))
	}
}

func (r *Region) refuseLocks(err error) {
	for _, q := range r.waiting {
		q.from.tell(errorReply(q.id, 1, err))
	}
	r.waiting = nil
}

func (r *Region) forgetLocks(e *Endpoint, cause error) {
	member := slices.Index(r.options.Members, e.rank)
	if member < 0 {
		return
	}
	r.waiting = slices.DeleteFunc(r.waiting, func(q lockRequest) bool { return q.from == e })
	if r.poison == nil && (r.control.Holds(true, member) || r.control.Holds(false, member)) {
		r.poison = fault.Rank(e.rank, "it held the lock: %v", cause)
		r.control.SetQueued(true)
		r.refuseLocks(r.poison)
	}
	r.advance()
}
