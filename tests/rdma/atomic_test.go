package rdma

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// In RDMAMix the owner, rank 0, has a peer on each transport, and rank 3 has no
// device. In Mix nobody has one, so the processor stands in.
func TestDeviceAtomics(t *testing.T) {
	jobtest.Run(t, 4, across(jobtest.Mix, jobtest.RDMAMix), func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		if c.Rank() == 0 {
			for rank := range c.Size() {
				require.Equal(t, t.Transport.Between(0, rank), endpoint(ctx, t, c, rank).Transport())
			}
		}
		eachWindow(ctx, t, c, 4, func(w *rma.Window[int64]) {
			refuseTheRest(ctx, t, c, w)
			sumExactly(ctx, t, c, w, 0, jobtest.Short(20, 200))
			sumExactly(ctx, t, c, w, 3, 10)
		}, rma.WithDeviceAtomics())
	})
}

// sumExactly has every rank count on the owner's words, in each way that a device allows.
func sumExactly(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[int64], owner, each int) {
	const goroutines = 2
	const ticket, swapped, pair = 0, 1, 2
	tickets := make([]int64, goroutines*each)
	require.NoError(t, c.Barrier(ctx))
	t.Concurrently(goroutines, func(g int) {
		for i := range each {
			var err error
			tickets[g*each+i], err = w.FetchAndOp(ctx, owner, ticket, 1, reduce.Sum)
			require.NoError(t, err)
			require.NoError(t, w.Accumulate(ctx, owner, pair, []int64{1, -2}, reduce.Sum))
			require.NoError(t, w.Accumulate(ctx, owner, pair, []int64{1}, reduce.Sum))
		}
		seen, err := w.FetchAndOp(ctx, owner, swapped, 0, reduce.NoOp)
		require.NoError(t, err)
		for won := 0; won < each/10; {
			old, err := w.CompareAndSwap(ctx, owner, swapped, seen, seen+1)
			require.NoError(t, err)
			if old == seen {
				won, old = won+1, old+1
			}
			seen = old
		}
	})
	require.NoError(t, w.Fence(ctx))

	all := gather(ctx, t, c, tickets...)
	slices.Sort(all)
	for i, v := range all {
		require.Equal(t, int64(i), v, "each ticket is drawn once")
	}
	if n := int64(len(all)); c.Rank() == owner {
		require.Equal(t, []int64{n, n / 10, 2 * n, -2 * n}, w.Local())
	}
}

func refuseTheRest(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[int64]) {
	refused := func(err error) {
		require.ErrorIs(t, err, status.ErrInvalid)
		require.ErrorContains(t, err, "WithDeviceAtomics")
	}
	narrow, err := rma.View[int32](w)
	require.NoError(t, err)
	floats, err := rma.View[float64](w)
	require.NoError(t, err)
	for target := range c.Size() {
		for op := reduce.Prod; op <= reduce.Replace; op++ {
			refused(w.Accumulate(ctx, target, 0, []int64{1}, op))
			refused(w.GetAccumulate(ctx, target, 0, make([]int64, 2), []int64{1, 1}, op))
			_, err = w.FetchAndOp(ctx, target, 0, 1, op)
			refused(err)
		}
		refused(narrow.Accumulate(ctx, target, 0, []int32{1, 1}, reduce.Sum))
		_, err = narrow.CompareAndSwap(ctx, target, 0, 0, 1)
		refused(err)
		_, err = floats.FetchAndOp(ctx, target, 0, 1, reduce.Sum)
		refused(err)
	}
	require.NoError(t, w.Fence(ctx))
	require.Equal(t, make([]int64, 4), w.Local(), "a refusal changes nothing")
}
