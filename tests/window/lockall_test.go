package window

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// couldLock reports whether a try for a lock succeeds, and leaves it again.
func couldLock(ctx context.Context, t *jobtest.T, w *rma.Window[uint64], target int, how rma.LockKind) bool {
	ok, err := w.TryLock(ctx, target, how)
	require.NoError(t, err)
	if ok {
		require.NoError(t, w.Unlock(ctx, target))
	}
	return ok
}

// The holder's own rank is refused too.
func TestTryLockNeverWaits(t *testing.T) {
	eachPathWindow(t, 3, 1, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for holder := range c.Size() {
			for _, held := range []rma.LockKind{rma.LockShared, rma.LockExclusive} {
				if c.Rank() == holder {
					ok, err := w.TryLock(ctx, 0, held)
					require.NoError(t, err)
					require.True(t, ok, "refused tries leave no trace")
				}
				require.NoError(t, c.Barrier(ctx))
				require.False(t, couldLock(ctx, t, w, 0, rma.LockExclusive))
				require.Equal(t, held == rma.LockShared, couldLock(ctx, t, w, 0, rma.LockShared))
				require.True(t, couldLock(ctx, t, w, 1, rma.LockShared), "another target's lock")
				require.NoError(t, c.Barrier(ctx))
				if c.Rank() == holder {
					require.NoError(t, w.Unlock(ctx, 0))
				}
				require.ErrorIs(t, w.Unlock(ctx, 0), status.ErrInvalid, "a refused try holds nothing")
				require.NoError(t, c.Barrier(ctx))
			}
		}
		_, err := w.TryLock(ctx, c.Size(), rma.LockShared)
		assert.ErrorIs(t, err, status.ErrOutOfRange)
		_, err = w.TryLock(ctx, 0, 0)
		assert.ErrorIs(t, err, status.ErrInvalid)
	})
}

func TestLockAllHoldsEveryTarget(t *testing.T) {
	eachPathWindow(t, 3, 3, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for last := range c.Size() { // to unlock
			require.NoError(t, w.LockAll(ctx))
			require.NoError(t, c.Barrier(ctx))
			for target := range c.Size() {
				store(ctx, t, w, target, c.Rank(), word(last, c.Rank()))
			}
			if c.Rank() != last {
				require.NoError(t, w.UnlockAll(ctx))
			}
			require.NoError(t, c.Barrier(ctx))
			for target := range c.Size() {
				require.False(t, couldLock(ctx, t, w, target, rma.LockExclusive), "target %d", target)
				require.True(t, couldLock(ctx, t, w, target, rma.LockShared), "target %d", target)
			}
			require.NoError(t, c.Barrier(ctx))
			if c.Rank() == last {
				requireNilOr(t, w.UnlockAll(jobtest.Ended()), context.Canceled) // releases all the same
			}
			require.NoError(t, w.Lock(ctx, c.Rank(), rma.LockExclusive))
			requirePattern(t, w.Local(), last)
			require.NoError(t, w.Unlock(ctx, c.Rank()))
			require.NoError(t, c.Barrier(ctx))
		}
	})
}

func TestLockAllThatGivesUpLeavesNoTrace(t *testing.T) {
	eachPathWindow(t, 3, 1, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for taken := range c.Size() {
			if next(c) == taken {
				require.NoError(t, w.Lock(ctx, taken, rma.LockExclusive))
			}
			require.NoError(t, c.Barrier(ctx))
			require.ErrorIs(t, briefly(ctx, w.LockAll), context.DeadlineExceeded)
			require.ErrorIs(t, w.UnlockAll(ctx), status.ErrInvalid)
			require.NoError(t, c.Barrier(ctx))
			if next(c) == taken {
				require.NoError(t, w.Unlock(ctx, taken))
			}
			for target := range c.Size() {
				require.NoError(t, w.Lock(ctx, target, rma.LockExclusive))
				require.NoError(t, w.Unlock(ctx, target))
			}
			require.NoError(t, c.Barrier(ctx))
		}
	})
}
