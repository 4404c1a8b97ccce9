package window

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// Rank 0 is the origin. One target has posted early, and the other has only a
// post to someone else and one that is used up.
func TestStartMatchesPostsByRankAndRound(t *testing.T) {
	eachPathWindow(t, 3, 1, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		start := func(targets ...int) func(context.Context) error {
			return func(ctx context.Context) error { return w.Start(ctx, targets) }
		}
		expose := func(origins ...int) {
			require.NoError(t, w.Post(ctx, origins))
			require.NoError(t, w.WaitComplete(ctx))
		}
		for round, early := range []int{1, 2} {
			late, gaveUp := 3-early, fmt.Sprint("gave up in round ", round)
			switch c.Rank() {
			case 0:
				require.NoError(t, start(late, late)(ctx))
				require.NoError(t, w.Complete(ctx))
				require.NoError(t, c.Barrier(ctx))
				require.ErrorIs(t, briefly(ctx, start(late)), context.DeadlineExceeded)
				require.ErrorIs(t, briefly(ctx, start(early, late)), context.DeadlineExceeded)
				t.Signal(gaveUp)
				require.NoError(t, start(late, early, late)(ctx), "a Start that gave up has used no post")
				store(ctx, t, w, early, 0, word(round, 0))
				store(ctx, t, w, late, 0, word(round, 0))
				require.NoError(t, w.Complete(ctx))
				continue
			case early:
				require.NoError(t, w.Post(ctx, []int{0, 0, 0}))
				require.NoError(t, c.Barrier(ctx))
				require.NoError(t, start(late)(ctx))
				require.NoError(t, w.Complete(ctx))
				require.NoError(t, w.WaitComplete(ctx))
			case late:
				expose(0)
				require.NoError(t, w.Post(ctx, []int{early}))
				require.NoError(t, c.Barrier(ctx))
				require.NoError(t, w.WaitComplete(ctx))
				t.Await(gaveUp)
				expose(0)
			}
			requirePattern(t, w.Local(), round)
		}
	})
}

// The last origin has put and flushed, which is not to complete. Then the
// target learns of its Complete by polling alone.
func TestExposureEndsWithTheLastComplete(t *testing.T) {
	const n = 1 << 14
	eachPathWindow(t, 3, 3*n, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		finished := func() bool {
			done, err := w.TryWaitComplete()
			require.NoError(t, err)
			return done
		}
		for last := range c.Size() {
			if c.Rank() == 0 {
				require.NoError(t, w.Post(ctx, []int{2, 0, 1}))
			}
			require.NoError(t, w.Start(ctx, []int{0}))
			complete := func() {
				require.NoError(t, w.Put(ctx, 0, c.Rank()*n, pattern(last*3+c.Rank(), n)))
				require.NoError(t, w.Complete(ctx))
			}
			if c.Rank() == last {
				store(ctx, t, w, 0, last*n, 1)
				require.NoError(t, w.Flush(ctx, 0))
			} else {
				complete()
			}
			require.NoError(t, c.Barrier(ctx))
			if c.Rank() == 0 {
				require.False(t, finished())
				require.ErrorIs(t, briefly(ctx, w.WaitComplete), context.DeadlineExceeded)
				require.False(t, finished(), "a wait that gave up leaves the epoch open")
			}
			require.NoError(t, c.Barrier(ctx))
			if c.Rank() == last {
				complete()
			}
			if c.Rank() == 0 {
				for !finished() {
					runtime.Gosched()
				}
				for origin := range c.Size() {
					requirePattern(t, w.Local()[origin*n:][:n], last*3+origin)
				}
			}
		}
	})
}

// A refusal changes nothing: each is followed by the call that was due.
func TestWrongCallOrderSaysWhatIsWrong(t *testing.T) {
	eachPath(t, 3, func(ctx context.Context, t *jobtest.T, c *comm.Comm, k kind) {
		w := open[uint64](ctx, t, c, k, 1)
		refused := func(err error, message string) {
			require.ErrorIs(t, err, status.ErrInvalid, message)
			require.ErrorContains(t, err, message)
		}
		testComplete := func() error { _, err := w.TryWaitComplete(); return err }
		nothingIsOpen := func() {
			refused(w.Unlock(ctx, next(c)), fmt.Sprint("does not hold the lock of target ", next(c)))
			refused(w.UnlockAll(ctx), "UnlockAll without LockAll")
			refused(w.Complete(ctx), "Complete without Start")
			refused(w.WaitComplete(ctx), "without Post")
			refused(testComplete(), "without Post")
		}
		nothingIsOpen()

		for _, how := range []rma.LockKind{rma.LockShared, rma.LockExclusive} {
			require.NoError(t, w.Lock(ctx, next(c), how))
			require.NoError(t, c.Barrier(ctx))
			refused(w.Unlock(ctx, c.Rank()), "does not hold the lock") // another rank does
			refused(w.UnlockAll(ctx), "UnlockAll without LockAll")
			refused(w.Free(ctx), fmt.Sprint("still holds the lock of target ", next(c)))
			require.NoError(t, w.Unlock(ctx, next(c)))
		}
		require.NoError(t, c.Barrier(ctx))
		require.NoError(t, w.LockAll(ctx))
		refused(w.Unlock(ctx, next(c)), "only by LockAll: call UnlockAll")
		refused(w.Free(ctx), "still holds the locks of LockAll")
		require.NoError(t, w.UnlockAll(ctx))
		nothingIsOpen()

		for _, bad := range []int{-1, c.Size()} {
			require.ErrorIs(t, w.Post(ctx, []int{previous(c), bad}), status.ErrOutOfRange)
			require.ErrorIs(t, w.Start(ctx, []int{next(c), bad}), status.ErrOutOfRange)
		}
		require.NoError(t, c.Barrier(ctx))
		err := briefly(ctx, func(ctx context.Context) error { return w.Start(ctx, []int{next(c)}) })
		require.ErrorIs(t, err, context.DeadlineExceeded, "a refused Post tells nobody")
		nothingIsOpen()
		require.NoError(t, c.Barrier(ctx))

		for _, groups := range [][2][]int{{nil, nil}, {{previous(c)}, {next(c)}}} {
			origins, targets := groups[0], groups[1]
			require.NoError(t, w.Post(ctx, origins))
			refused(w.Post(ctx, origins), "Post again, with no WaitComplete")
			refused(w.Complete(ctx), "Complete without Start")
			refused(w.Free(ctx), "Post has had no WaitComplete")
			require.NoError(t, w.Start(ctx, targets))
			refused(w.Start(ctx, targets), "Start again, with no Complete")
			refused(w.Free(ctx), "Start has had no Complete")
			require.NoError(t, w.Complete(ctx))
			require.NoError(t, w.WaitComplete(ctx))
			nothingIsOpen()
		}

		// Of two overlapping Starts one is refused, and the other waits for the post.
		results := make(chan error, 2)
		starting := t.Go(func() { t.Concurrently(2, func(int) { results <- w.Start(ctx, []int{next(c)}) }) })
		refused(<-results, "another call on the same epoch is under way")
		require.NoError(t, c.Barrier(ctx))
		require.NoError(t, w.Post(ctx, []int{previous(c)}))
		starting()
		require.NoError(t, <-results)
		require.NoError(t, w.Complete(ctx))
		require.NoError(t, w.WaitComplete(ctx))

		require.NoError(t, w.Free(ctx))
		_, err = w.TryLock(ctx, next(c), rma.LockShared)
		for i, err := range []error{
			err, w.LockAll(ctx), w.UnlockAll(ctx),
			w.Post(ctx, nil), w.Start(ctx, nil), w.Complete(ctx), w.WaitComplete(ctx), testComplete(),
		} {
			assert.ErrorIs(t, err, status.ErrClosed, "call %d after Free", i)
		}
	})
}
