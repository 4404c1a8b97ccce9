package window

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
)

// Writers raise both ends of the window with plain gets and puts, and readers
// must find them equal.
func TestLocksExclude(t *testing.T) {
	const ranks, writers, readers, n = 3, 2, 1, 512
	rounds := jobtest.Short(5, 25)
	eachWindow(t, ranks, n, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		t.Concurrently(writers+readers, func(g int) {
			how := rma.LockShared
			if g < writers {
				how = rma.LockExclusive
			}
			for range rounds {
				require.NoError(t, w.Lock(ctx, 0, how))
				count := load(ctx, t, w, 0, 0)
				require.Equal(t, count, load(ctx, t, w, 0, n-1))
				if how == rma.LockExclusive {
					store(ctx, t, w, 0, 0, count+1)
					store(ctx, t, w, 0, n-1, count+1)
				}
				require.NoError(t, w.Unlock(ctx, 0))
			}
		})
		require.NoError(t, c.Barrier(ctx))
		require.Equal(t, uint64(ranks*writers*rounds), load(ctx, t, w, 0, 0))
	})
}

func TestSharedLockIsHeldByAllAtOnce(t *testing.T) {
	eachWindow(t, 3, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		t.Concurrently(2, func(int) { require.NoError(t, w.Lock(ctx, 0, rma.LockShared)) })
		require.NoError(t, c.Barrier(ctx))
		t.Concurrently(2, func(int) { require.NoError(t, w.Unlock(ctx, 0)) })

		require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
		require.NoError(t, w.Unlock(ctx, 0))
	})
}

// The holder's own rank waits too.
func TestWaiterThatGivesUpLeavesNoTrace(t *testing.T) {
	eachWindow(t, 3, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for holder, step := range []struct{ held, wanted rma.LockKind }{
			{rma.LockExclusive, rma.LockShared},
			{rma.LockShared, rma.LockExclusive},
			{rma.LockExclusive, rma.LockExclusive},
		} {
			if c.Rank() == holder {
				require.NoError(t, w.Lock(ctx, 0, step.held))
			}
			require.NoError(t, c.Barrier(ctx))
			err := briefly(ctx, func(ctx context.Context) error { return w.Lock(ctx, 0, step.wanted) })
			require.ErrorIs(t, err, context.DeadlineExceeded)
			if step.held == rma.LockShared { // a writer left in the queue would keep readers out
				require.NoError(t, w.Lock(ctx, 0, rma.LockShared))
				require.NoError(t, w.Unlock(ctx, 0))
			}
			require.NoError(t, c.Barrier(ctx))
			if c.Rank() == holder {
				require.NoError(t, w.Unlock(ctx, 0))
			}
			require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
			require.NoError(t, w.Unlock(ctx, 0))
			require.NoError(t, c.Barrier(ctx))
		}
	})
}

func TestLockPassesOnAfterItsHoldersWrites(t *testing.T) {
	const n = 1 << 16
	eachWindow(t, 3, n, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for writer := range c.Size() {
			held := fmt.Sprint("held by ", writer)
			if c.Rank() == writer {
				require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
				t.Signal(held)
				require.NoError(t, w.Put(ctx, 0, 0, pattern(writer, n)))
				t.Go(func() { require.NoError(t, w.Unlock(ctx, 0)) })() // any goroutine may
			} else {
				t.Await(held)
				require.NoError(t, w.Lock(ctx, 0, rma.LockShared))
				got := w.Local()
				if c.Rank() != 0 {
					got = make([]uint64, n)
					require.NoError(t, w.Get(ctx, 0, 0, got))
				}
				requirePattern(t, got, writer)
				require.NoError(t, w.Unlock(ctx, 0))
			}
			require.NoError(t, c.Barrier(ctx))
		}
	})
}

// The race detector cannot see a lock in mapped memory, and must be told of it.
// The loop avoids testify, whose own synchronisation could hide a report.
func TestLockGuardsAHeapVariable(t *testing.T) {
	const ranks, goroutines = 3, 3
	rounds := jobtest.Short(6, 30)
	var shared *int // by the ranks in this process
	eachKind(t, ranks, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, k kind) {
		sharers := 1
		if t.Placement == jobtest.InProcess {
			sharers = ranks
		}
		if c.Rank() == 0 || sharers == 1 {
			shared = new(int)
		}
		w := open[uint64](ctx, t, c, k, 1)
		t.Concurrently(goroutines, func(int) {
			for range rounds {
				err := w.Lock(ctx, 0, rma.LockExclusive)
				if err == nil {
					*shared++
					err = w.Unlock(ctx, 0)
				}
				if err != nil {
					require.NoError(t, err)
				}
			}
		})
		require.NoError(t, w.Free(ctx))
		require.Equal(t, sharers*goroutines*rounds, *shared)
	})
}
