package rma

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/group"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// An Option configures a window.
type Option func(*options)

type options = engine.RegionOptions

// Allocate makes a window with n new elements at this rank; n may differ by
// rank. The memory is zero and page-aligned, and ranks on one host map each
// other's. It is collective.
func Allocate[T any](ctx context.Context, c *comm.Comm, n int, opts ...Option) (*Window[T], error) {
	return create[T](ctx, c, group.AllocateWindow, opts, func(w *engine.Worker, size int, o options) (*engine.Region, error) {
		bytes, err := sizeOf(n, size)
		if err != nil {
			return nil, err
		}
		return w.Allocate(bytes, o)
	})
}

// Create makes a window over buf, which the window uses until Free. Ranks on
// one host map it if it lies in a memory.Segment. It is collective.
func Create[T any](ctx context.Context, c *comm.Comm, buf []T, opts ...Option) (*Window[T], error) {
	return create[T](ctx, c, group.CreateWindow, opts, func(w *engine.Worker, _ int, o options) (*engine.Region, error) {
		return w.Register(bytesOf(buf), o)
	})
}

func sizeOf(n, size int) (int, error) {
	switch {
	case n < 0:
		return 0, fault.Invalid("a window of %d elements", n)
	case n > math.MaxInt/size:
		return 0, fmt.Errorf("%w: %d elements of %d bytes exceed the address space", status.ErrLimit, n, size)
	}
	return n * size, nil
}

// An exposer makes this rank's part of a window, of elements of that size.
type exposer func(w *engine.Worker, size int, o options) (*engine.Region, error)

func create[T any](ctx context.Context, c *comm.Comm, kind group.Kind, opts []Option, expose exposer) (*Window[T], error) {
	if c == nil {
		return nil, fault.In(kind.String(), fault.Invalid("the communicator is nil"))
	}
	g := (*group.Group)(c)
	v, failure := elementOf[T]()
	w := &window{rank: g.Rank(), check: g.Worker().Check(), opening: map[int]*engine.Remote{}}
	err := w.call(ctx, kind.String(), func() error {
		if err := g.Begin(); err != nil {
			return err
		}
		defer g.End()
		o := options{Members: g.Members()}
		for _, opt := range opts {
			if opt != nil {
				opt(&o)
			}
		}
		if failure == nil {
			w.region, failure = expose(g.Worker(), int(v.size), o)
		}
		return w.join(ctx, g, group.Call{Kind: kind, ElemSize: int(v.size)}, failure)
	})
	if err != nil {
		return nil, err
	}
	return &Window[T]{v.of(w)}, nil
}

// recordSize is that of what each rank tells the others: its channel, its key and its size.
const recordSize = 24

// join introduces the ranks' parts to each other. One rank's failure fails them all.
func (w *window) join(ctx context.Context, parent *group.Group, call group.Call, failure error) error {
	le := binary.LittleEndian
	channel := parent.Worker().NewChannel(wire.ClassCollective)
	var record [recordSize]byte
	if failure == nil {
		le.PutUint32(record[0:], channel.ID())
		le.PutUint32(record[4:], w.region.Key().Region)
		le.PutUint64(record[8:], w.region.Key().Nonce)
		le.PutUint64(record[16:], uint64(len(w.region.Bytes())))
	}
	records, err := parent.Introduce(ctx, call, failure, record[:])
	if err != nil {
		if channel.Close(err); w.region != nil {
			w.region.Close()
		}
		return err
	}
	n := parent.Size()
	ids := make([]uint32, n)
	w.parts, w.remotes, w.held = make([]part, n), make([]atomic.Pointer[engine.Remote], n), make([]atomic.Int64, n)
	for rank := range n {
		r := records[rank*recordSize:]
		ids[rank] = le.Uint32(r)
		w.parts[rank] = part{wire.Key{Region: le.Uint32(r[4:]), Nonce: le.Uint64(r[8:])}, int(le.Uint64(r[16:]))}
	}
	w.group = parent.Twin(channel, ids)
	if err := parent.Vote(ctx, call.Kind, w.reachNeighbours(ctx)); err != nil {
		remotes, _ := w.shut()
		w.release(remotes)
		return err
	}
	return nil
}

// maxEager is the largest window whose ranks open each other's parts at once.
const maxEager = 8

// reachNeighbours opens, in a small window, the targets that are connected
// already. Their first operation then needs nothing of the target's process.
func (w *window) reachNeighbours(ctx context.Context) error {
	var targets []int
	for target := range w.parts {
		if len(w.parts) <= maxEager && w.group.Endpoint(target).Up() {
			w.open(target)
			targets = append(targets, target)
		}
	}
	for _, target := range targets {
		if _, err := w.reach(ctx, target); err != nil {
			return err
		}
	}
	return nil
}
