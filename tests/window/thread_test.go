package window

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

// checked runs a test at the given levels with the thread checks on.
func checked(levels ...threadmode.Level) jobtest.Options {
	return jobtest.Options{Levels: levels, Settings: map[string]string{"THREAD_CHECK": "y"}}
}

// The reader learns of the flush outside the library, so nothing else can have
// pushed the put along.
func TestOneGoroutinePutsAndAnotherFlushes(t *testing.T) {
	const n = 1 << 12
	options := checked(threadmode.LevelFunneled, threadmode.LevelSerialized, threadmode.LevelMultiple)
	eachWindow(t, 3, n, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		flushed := func(rank int) string { return fmt.Sprint("flushed by ", rank) }
		t.Go(func() {
			runtime.LockOSThread() // the thread ends with the goroutine, so the flush is on another
			require.NoError(t, w.Put(ctx, next(c), 0, pattern(c.Rank(), n)[:n-1]))
			store(ctx, t, w, next(c), n-1, word(c.Rank(), n-1))
		})()
		t.Go(func() { require.NoError(t, w.Flush(ctx, next(c))) })()
		t.Signal(flushed(c.Rank()))

		t.Await(flushed(next(c)))
		got := make([]uint64, n)
		require.NoError(t, w.Get(ctx, previous(c), 0, got))
		requirePattern(t, got, next(c))
	})
}

func TestLevelSingleRefusesOtherGoroutines(t *testing.T) {
	eachWindow(t, 2, 1, checked(threadmode.LevelSingle), func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		store(ctx, t, w, next(c), 0, 7)
		t.Go(func() {
			for name, call := range calls(ctx, w, next(c)) {
				err := call()
				require.ErrorIs(t, err, threadmode.ErrViolation, name)
				require.ErrorContains(t, err, "LevelSerialized", name)
			}
			require.ErrorIs(t, w.Fence(ctx), threadmode.ErrViolation)
			require.ErrorIs(t, w.Free(ctx), threadmode.ErrViolation)
			require.Len(t, w.Local(), w.Len(c.Rank()), "accessors are exempt")
		})()
		require.NoError(t, w.Fence(ctx))
		require.Equal(t, []uint64{7}, w.Local())
	})
}

func TestLevelSerializedRefusesOverlap(t *testing.T) {
	options := checked(threadmode.LevelFunneled, threadmode.LevelSerialized)
	eachWindow(t, 2, 1, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		if c.Rank() == 1 {
			t.Await("refused")
			require.NoError(t, w.Fence(ctx))
			return
		}
		// Whichever call comes first waits for rank 1, so the other overlaps it.
		var errs [2]error
		t.Concurrently(2, func(i int) {
			if errs[i] = w.Fence(ctx); errs[i] != nil {
				require.ErrorIs(t, w.Put(ctx, 1, 0, []uint64{1}), threadmode.ErrViolation)
				t.Signal("refused")
			}
		})
		require.Contains(t, errs, nil)
		require.ErrorIs(t, errors.Join(errs[:]...), threadmode.ErrViolation)
		require.ErrorContains(t, errors.Join(errs[:]...), "LevelMultiple")
	})
}

func TestRanksOfDifferentLevelsShareAWindow(t *testing.T) {
	options := checked()
	options.PerRank = func(rank int) []ucp.Option {
		return []ucp.Option{ucp.WithThreadLevel(threadmode.LevelSingle + threadmode.Level(rank))}
	}
	eachWindow(t, 4, 1, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[int]) {
		require.Equal(t, (threadmode.LevelSingle + threadmode.Level(c.Rank())).Mode(), c.Worker().Mode())
		for target := range c.Size() {
			require.NoError(t, w.Accumulate(ctx, target, 0, []int{1 << c.Rank()}, reduce.Or))
		}
		require.NoError(t, w.Fence(ctx))
		require.Equal(t, []int{0b1111}, w.Local())
	})
}

func TestAllGoroutinesAtOnce(t *testing.T) {
	const ranks, goroutines, each = 3, 8, 40
	rounds := ranks * jobtest.Short(1, 4)
	const added, locked, slots = 0, 1, 2
	eachWindow(t, ranks, slots+ranks*goroutines*each, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		t.Concurrently(goroutines, func(g int) {
			me := c.Rank()*goroutines + g
			got := make([]uint64, each)
			for round := range rounds {
				target := (g + round) % ranks
				require.NoError(t, w.Put(ctx, target, slots+me*each, pattern(me*rounds+round, each)))
				require.NoError(t, w.Accumulate(ctx, target, added, []uint64{1}, reduce.Sum))
				require.NoError(t, w.Flush(ctx, target))
				require.NoError(t, w.Get(ctx, target, slots+me*each, got))
				requirePattern(t, got, me*rounds+round)

				require.NoError(t, w.Lock(ctx, target, rma.LockExclusive))
				store(ctx, t, w, target, locked, load(ctx, t, w, target, locked)+1)
				require.NoError(t, w.Unlock(ctx, target))
			}
		})
		require.NoError(t, w.Fence(ctx))
		total := uint64(goroutines * rounds)
		require.Equal(t, []uint64{total, total}, w.Local()[:slots])
	})
}
