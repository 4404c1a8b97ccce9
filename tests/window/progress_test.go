package window

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

func TestTargetSleeps(t *testing.T) {
	passiveTarget(t, checked(threadmode.LevelSingle, threadmode.LevelMultiple), func(*jobtest.T) func() { return func() {} })
}

func TestTargetComputes(t *testing.T) {
	passiveTarget(t, jobtest.Options{}, func(t *jobtest.T) (stop func()) {
		// A rank with a process of its own keeps every P busy.
		spinners := 1
		if t.Placement == jobtest.Processes {
			spinners = runtime.GOMAXPROCS(0)
		}
		var done atomic.Bool
		for range spinners {
			t.Go(func() {
				for !done.Load() {
					continue
				}
			})
		}
		return func() { done.Store(true) }
	})
}

// passiveTarget has rank 0 stay out of the library until the others have finished
// with its memory. With six ranks, making the window leaves some unconnected to it.
func passiveTarget(t *testing.T, options jobtest.Options, occupy func(*jobtest.T) (stop func())) {
	const ranks = 6
	eachWindow(t, ranks, ranks+1, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		if c.Rank() == 0 {
			w.Local()[0] = word(0, 0)
			require.NoError(t, c.Barrier(ctx))
			func() {
				defer occupy(t)()
				t.Signal("away")
				for origin := 1; origin < ranks; origin++ {
					t.Await(fmt.Sprint("done ", origin))
				}
			}()
			require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
			requirePattern(t, w.Local()[:ranks], 0)
			require.Equal(t, uint64(ranks-1), w.Local()[ranks])
			require.NoError(t, w.Unlock(ctx, 0))
			return
		}
		require.NoError(t, c.Barrier(ctx))
		t.Await("away")
		how := rma.LockShared
		if c.Rank()%3 == 0 {
			how = rma.LockExclusive
		}
		require.NoError(t, w.Lock(ctx, 0, how))
		require.Equal(t, word(0, 0), load(ctx, t, w, 0, 0))
		store(ctx, t, w, 0, c.Rank(), word(0, c.Rank()))
		require.NoError(t, w.Accumulate(ctx, 0, ranks, []uint64{1}, reduce.Sum))
		require.NoError(t, w.Unlock(ctx, 0))
		t.Signal(fmt.Sprint("done ", c.Rank()))
	})
}

func TestFlushIsNotStarvedByLaterPuts(t *testing.T) {
	const n = 512
	jobtest.Run(t, 2, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w := open[uint64](ctx, t, c, created, n+1)
		if c.Rank() == 0 {
			flooding, stop := context.WithCancel(ctx)
			started := make(chan struct{})
			wait := t.Go(func() {
				src := pattern(0, n)
				close(started)
				for flooding.Err() == nil {
					require.NoError(t, w.Put(ctx, 1, 1, src))
				}
			})
			<-started
			for i := range 5 {
				store(ctx, t, w, 1, 0, word(1, i))
				require.NoError(t, w.Flush(ctx, 1))
			}
			stop()
			wait()
		}
		require.NoError(t, w.Fence(ctx))
		require.Equal(t, word(1, 4), load(ctx, t, w, 1, 0))
		require.NoError(t, w.Free(ctx))
	})
}
