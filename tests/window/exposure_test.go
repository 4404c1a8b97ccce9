package window

import (
	"context"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/memory"
	"github.com/oriel-hpc/oriel/worker"
)

// The other ways to make a window, which expose knows and open does not.
const (
	overSegment kind = "segment"
	contiguous  kind = "shared"
	attached    kind = "dynamic" // with one slice attached at each rank
)

var acrossProcesses = jobtest.Options{Placements: []jobtest.Placement{jobtest.Processes}}

// over narrows acrossProcesses to some transports.
func over(transports ...jobtest.Transport) jobtest.Options {
	options := acrossProcesses
	options.Transports = transports
	return options
}

// mixed runs the mix alone, where the ring of three ranks crosses both transports.
// Large runs take each transport by itself too.
func mixed() jobtest.Options {
	if large {
		return acrossProcesses
	}
	return over(jobtest.Mix)
}

// scaled returns the count for this run.
func scaled(quick, full int) int {
	if large {
		return full
	}
	return quick
}

// kindsOn lists every kind of window that the job can make or, in the emulator,
// one for each path over a network.
func kindsOn(t *jobtest.T) []kind {
	if jobtest.Emulated() {
		return []kind{created, attached}
	}
	kinds := []kind{allocated, created, overSegment, attached}
	if t.Transport == jobtest.SHM {
		kinds = append(kinds, contiguous)
	}
	return kinds
}

// An exposure is a window, with what it takes to treat all kinds alike.
type exposure[E any] struct {
	*rma.Window[E]
	mine    []E
	base    []int // by rank, the offset of its first element
	segment *memory.Segment
}

// expose makes a window with n zero elements on this rank.
func expose[E any](ctx context.Context, t *jobtest.T, c *comm.Comm, k kind, n int) exposure[E] {
	e := exposure[E]{base: make([]int, c.Size())}
	var err error
	switch k {
	case attached:
		e.Window, err = rma.CreateDynamic[E](ctx, c)
		require.NoError(t, err)
		var offset int
		if e.mine = make([]E, n); n > 0 {
			offset, err = e.Attach(e.mine)
			require.NoError(t, err)
		}
		e.base = gather(ctx, t, c, []int{offset})
		return e
	case overSegment:
		e.segment, err = memory.Allocate(n * int(unsafe.Sizeof(*new(E))))
		require.NoError(t, err)
		var raw *rma.Window[byte]
		raw, err = rma.Create(ctx, c, e.segment.Bytes())
		require.NoError(t, err)
		e.Window, err = rma.View[E](raw)
	case contiguous:
		e.Window, err = rma.AllocateShared[E](ctx, c, n)
	default:
		e.Window = open[E](ctx, t, c, k, n)
	}
	require.NoError(t, err)
	e.mine = e.Local()
	return e
}

func (e exposure[E]) release(ctx context.Context, t *jobtest.T) {
	require.NoError(t, e.Free(ctx))
	if e.segment != nil {
		require.NoError(t, e.segment.Close())
	}
}

// eachExposure runs f on one window of each kind in turn, in a job of three ranks.
func eachExposure[E any](t *testing.T, n int, options jobtest.Options,
	f func(context.Context, *jobtest.T, *comm.Comm, exposure[E]),
) {
	jobtest.Run(t, 3, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		for _, k := range kindsOn(t) {
			t.Logf("window: %s", k)
			e := expose[E](ctx, t, c, k, n)
			f(ctx, t, c, e)
			e.release(ctx, t)
		}
	})
}

// requireSame names the first difference, where a diff would be megabytes long.
func requireSame[E comparable](t *jobtest.T, want, got []E, what string) {
	require.Equal(t, len(want), len(got), what)
	for i := range want {
		if want[i] != got[i] {
			require.Equal(t, want[i], got[i], "%s: element %d of %d", what, i, len(want))
		}
	}
}

// awaiting returns a function that takes the results of an Async call, and waits for its request.
func awaiting(ctx context.Context) func(worker.Request, error) error {
	return func(r worker.Request, err error) error {
		if err != nil {
			return err
		}
		return r.Wait(ctx)
	}
}
