package window

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestEveryOperationOnEveryType(t *testing.T) {
	eachKind(t, 3, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, k kind) {
		type celsius float32
		checkOperations(ctx, t, c, k, []int8{-128, 0, 5, 127, -3})
		checkOperations(ctx, t, c, k, []uint16{65535, 0, 5, 256, 3})
		checkOperations(ctx, t, c, k, []int32{math.MinInt32, 0, 5, 1 << 20, -3})
		checkOperations(ctx, t, c, k, []uint64{math.MaxUint64, 0, 5, 1 << 40, 3})
		checkOperations(ctx, t, c, k, []celsius{-1.5, 0, 5, 1e10, 3})
		checkOperations(ctx, t, c, k, []float64{-1.5, 0, 5, 1e100, 3})
		checkOperations(ctx, t, c, k, []complex128{1 + 2i, 0, -5i, 4, 3 - 1i})
		checkOperations(ctx, t, c, k, []bool{true, true, false, false, true})
	})
}

// checkOperations holds a window's atomics against reduce.Apply, refusals included.
func checkOperations[E comparable](ctx context.Context, t *jobtest.T, c *comm.Comm, k kind, values []E) {
	w := open[E](ctx, t, c, k, len(values)+1)
	src := append(slices.Clone(values[1:]), values[0])
	got := make([]E, len(values))
	for op := reduce.Sum; op <= reduce.NoOp; op++ {
		want := slices.Clone(values)
		var refusal error
		if reduce.Apply(op, want, src) != nil {
			refusal = status.ErrInvalid
		}
		require.NoError(t, w.Put(ctx, next(c), 1, values))
		require.ErrorIs(t, w.Accumulate(ctx, next(c), 1, src, op), refusal, "%v on %T", op, src)
		require.NoError(t, w.Get(ctx, next(c), 1, got))
		require.Equal(t, want, got, "accumulate by %v", op)

		store(ctx, t, w, next(c), 1, values[0])
		old, err := w.FetchAndOp(ctx, next(c), 1, src[0], op)
		require.ErrorIs(t, err, refusal, "%v on %T", op, src)
		if err == nil {
			require.Equal(t, values[0], old, "fetched by %v", op)
		}
		require.Equal(t, want[0], load(ctx, t, w, next(c), 1), "left by %v", op)
	}

	store(ctx, t, w, next(c), 1, values[0])
	for _, step := range []struct{ expect, v, old E }{
		{values[2], values[3], values[0]}, // fails
		{values[0], values[2], values[0]},
		{values[2], values[0], values[2]},
	} {
		old, err := w.CompareAndSwap(ctx, next(c), 1, step.expect, step.v)
		require.NoError(t, err)
		require.Equal(t, step.old, old)
	}
	require.Zero(t, load(ctx, t, w, next(c), 0), "the element before")
	require.NoError(t, w.Free(ctx))
}

func TestCompareAndSwapComparesBits(t *testing.T) {
	eachWindow(t, 3, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[float64]) {
		swap := func(expect, v float64) float64 {
			_, err := w.CompareAndSwap(ctx, next(c), 0, expect, v)
			require.NoError(t, err)
			return load(ctx, t, w, next(c), 0)
		}
		require.Zero(t, swap(math.Copysign(0, -1), 1), "minus zero is not zero")
		require.True(t, math.IsNaN(swap(0, math.NaN())))
		require.Equal(t, 2.0, swap(math.NaN(), 2), "a NaN is itself")
	})
}

func TestFetchAddsAreDistinct(t *testing.T) {
	const ranks, goroutines = 3, 3
	each := jobtest.Short(20, 100)
	eachWindow(t, ranks, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[int64]) {
		fetched := make([]int64, goroutines*each)
		t.Concurrently(goroutines, func(g int) {
			for i := range each {
				old, err := w.FetchAndOp(ctx, 0, 0, 1, reduce.Sum)
				require.NoError(t, err)
				fetched[g*each+i] = old
			}
			require.True(t, slices.IsSorted(fetched[g*each:][:each]), "one goroutine's operations keep their order")
		})
		all := gather(ctx, t, c, fetched)
		slices.Sort(all)
		for i, v := range all {
			require.Equal(t, int64(i), v)
		}
		require.Equal(t, int64(len(all)), load(ctx, t, w, 0, 0))
	})
}

func TestCompareAndSwapHasOneWinner(t *testing.T) {
	const ranks, goroutines = 3, 2
	slots := jobtest.Short(20, 100)
	eachWindow(t, ranks, slots, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[int32]) {
		winners := make([]int32, goroutines*slots) // as each goroutine saw them
		t.Concurrently(goroutines, func(g int) {
			me := int32(c.Rank()*goroutines + g + 1)
			for slot := range slots {
				old, err := w.CompareAndSwap(ctx, 0, slot, 0, me)
				require.NoError(t, err)
				if old == 0 {
					old = me
				}
				winners[g*slots+slot] = old
			}
		})
		all := gather(ctx, t, c, winners)
		final := make([]int32, slots)
		require.NoError(t, w.Get(ctx, 0, 0, final))
		for view := range slices.Chunk(all, slots) {
			require.Equal(t, final, view)
		}
	})
}

// Scalars go on for as long as the rank's vectors do, so that the two overlap.
func TestScalarAndVectorUpdatesLoseNothing(t *testing.T) {
	const ranks, n, hot = 3, 5000, 2500
	vectors := jobtest.Short[int64](10, 100)
	eachWindow(t, ranks, n, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[int64]) {
		adding, stop := context.WithCancel(ctx)
		wait := t.Go(func() {
			defer stop()
			ones := slices.Repeat([]int64{1}, n)
			for range vectors {
				require.NoError(t, w.Accumulate(ctx, 0, 0, ones, reduce.Sum))
			}
			require.NoError(t, w.Flush(ctx, 0))
		})
		var scalars int64
		for ; adding.Err() == nil; scalars++ {
			_, err := w.FetchAndOp(ctx, 0, hot, 1, reduce.Sum)
			require.NoError(t, err)
		}
		wait()

		want := slices.Repeat([]int64{ranks * vectors}, n)
		for _, count := range gather(ctx, t, c, []int64{scalars}) {
			want[hot] += count
		}
		require.NoError(t, w.Fence(ctx))
		if c.Rank() == 0 {
			require.Equal(t, want, w.Local())
		}
	})
}

func TestSmallAccumulateFollowsLargeOne(t *testing.T) {
	const n = 1 << 17
	eachWindow(t, 3, n, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		src := pattern(1, n)
		require.NoError(t, w.Accumulate(ctx, next(c), 0, src, reduce.Sum))
		clear(src) // the source is free once Accumulate returns
		old, err := w.FetchAndOp(ctx, next(c), n-1, 7, reduce.Replace)
		require.NoError(t, err)
		require.Equal(t, word(1, n-1), old)
		require.NoError(t, w.Fence(ctx))
		requirePattern(t, w.Local()[:n-1], 1)
		require.Equal(t, uint64(7), w.Local()[n-1])
	})
}
