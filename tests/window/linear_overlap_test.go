package window

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// contend has every rank call each of the steps over and over, on a goroutine
// each and for the same stretch of time. It returns when all has landed.
func contend[E any](ctx context.Context, t *jobtest.T, w *rma.Window[E], stretch time.Duration, steps ...func()) {
	require.NoError(t, w.Fence(ctx))
	end := time.Now().Add(stretch)
	t.Concurrently(len(steps), func(g int) {
		for more := true; more; more = time.Now().Before(end) {
			for range 16 {
				steps[g]()
			}
			// Writes that are only queued would otherwise stretch the test.
			require.NoError(t, w.FlushAll(ctx))
			runtime.Gosched()
		}
	})
	require.NoError(t, w.Fence(ctx))
}

// Vectors count in the high half of a word and scalars in the low half, where
// they must fetch each number once. In a mix they come from the owner, a rank
// that shares its memory and one that has only TCP.
func TestSustainedScalarAndVectorUpdates(t *testing.T) {
	const n, hot, high = 64, 37, 1 << 32
	type tally struct{ vectors, scalars, squares uint64 }
	eachPathWindow(t, 3, n, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		var mine tally
		highs := slices.Repeat([]uint64{high}, n)
		contend(ctx, t, w, 500*time.Millisecond, func() {
			require.NoError(t, w.Accumulate(ctx, 0, 0, highs, reduce.Sum))
			mine.vectors++
		}, func() {
			fetched := bump(ctx, t, w, hot, 1) % high
			mine.scalars++
			mine.squares += fetched * fetched
		})

		var all tally
		for _, theirs := range gather(ctx, t, c, []tally{mine}) {
			all = tally{all.vectors + theirs.vectors, all.scalars + theirs.scalars, all.squares + theirs.squares}
		}
		if c.Rank() != 0 {
			return
		}
		want := slices.Repeat([]uint64{all.vectors * high}, n)
		want[hot] += all.scalars
		require.Equal(t, want, w.Local())
		var squares uint64
		for i := range all.scalars {
			squares += i * i
		}
		require.Equal(t, squares, all.squares, "the squares of what %d fetch-adds fetched", all.scalars)
	})
}

func TestNoOpFetchIsNeverTorn(t *testing.T) {
	eachPath(t, 3, func(ctx context.Context, t *jobtest.T, c *comm.Comm, k kind) {
		checkUntorn(ctx, t, c, k, 1<<32+1, func(v uint64) bool { return v>>32 == v&(1<<32-1) })
		checkUntorn(ctx, t, c, k, 1-1i, func(v complex128) bool { return real(v) == -imag(v) })
	})
}

// checkUntorn changes both halves of elements in step, by every kind of atomic
// write. Whole reports whether a value is a multiple of unit.
func checkUntorn[E uint64 | complex128](ctx context.Context, t *jobtest.T, c *comm.Comm, k kind, unit E, whole func(E) bool) {
	const n, hot = 16, 3
	var w *rma.Window[E]
	if k == created {
		// This puts the hot complex128 across two cache lines, as Go's alignment allows.
		padded := new(struct {
			_        uint64
			elements [n]E
			_        [512 - 8 - 16*n]byte
		})
		var err error
		w, err = rma.Create(ctx, c, padded.elements[:])
		require.NoError(t, err)
	} else {
		w = open[E](ctx, t, c, k, n)
	}
	units, seen := slices.Repeat([]E{unit}, n), make([]E, n)
	contend(ctx, t, w, 60*time.Millisecond, func() {
		require.NoError(t, w.Accumulate(ctx, 0, 0, units, reduce.Sum))
		require.NoError(t, w.Accumulate(ctx, 0, hot, units[:1], reduce.Sum))
		old, err := w.FetchAndOp(ctx, 0, hot, unit*7, reduce.Replace)
		require.NoError(t, err)
		require.True(t, whole(old), "replaced %v", old)
		_, err = w.CompareAndSwap(ctx, 0, hot, unit*7, unit*1000)
		require.NoError(t, err)
	}, func() {
		v, err := w.FetchAndOp(ctx, 0, hot, 0, reduce.NoOp)
		require.NoError(t, err)
		require.NoError(t, w.GetAccumulate(ctx, 0, 0, seen, nil, reduce.NoOp))
		if !whole(v) || slices.ContainsFunc(seen, func(v E) bool { return !whole(v) }) {
			require.Failf(t, "torn element", "fetched %v, and then %v", v, seen)
		}
	})
	require.NotZero(t, load(ctx, t, w, 0, hot))
	require.NoError(t, w.Free(ctx))
}
