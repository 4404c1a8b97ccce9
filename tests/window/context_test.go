package window

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// requireNilOr is for a call that may finish before it looks at its context.
func requireNilOr(t *jobtest.T, err, want error) {
	if err != nil {
		require.ErrorIs(t, err, want)
	}
}

func TestPollingLoopsEndWithTheirContext(t *testing.T) {
	eachWindow(t, 3, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for target := range c.Size() {
			_, err := w.FetchAndOp(jobtest.Ended(), target, 0, 0, reduce.NoOp)
			require.ErrorIs(t, err, context.Canceled)
			_, err = w.CompareAndSwap(jobtest.Ended(), target, 0, 1, 2)
			require.ErrorIs(t, err, context.Canceled)
			require.Zero(t, load(ctx, t, w, target, 0))
		}
	})
}

func TestUnlockReleasesAfterItsContextEnds(t *testing.T) {
	eachWindow(t, 3, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		const rounds = 5
		for range rounds {
			require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
			store(ctx, t, w, 0, 0, load(ctx, t, w, 0, 0)+1)
			requireNilOr(t, w.Unlock(jobtest.Ended(), 0), context.Canceled)
		}
		require.NoError(t, c.Barrier(ctx))
		require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
		require.Equal(t, uint64(rounds*c.Size()), load(ctx, t, w, 0, 0))
		require.NoError(t, w.Unlock(ctx, 0))
	})
}

// The context ends at about the time that each transfer starts.
func TestCanceledTransfersLetGoOfTheirBuffers(t *testing.T) {
	const n = 1 << 18
	eachWindow(t, 2, n, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		interrupt := func(transfer func(context.Context, int, int, []uint64) error, buf []uint64) {
			ctx, cancel := context.WithCancel(ctx)
			wait := t.Go(cancel)
			requireNilOr(t, transfer(ctx, next(c), 0, buf), context.Canceled)
			fill(buf, 2)
			wait()
		}
		buf := pattern(1, n)
		interrupt(w.Put, buf)
		require.NoError(t, w.Fence(ctx))
		for i, v := range w.Local() {
			if v == word(2, i) {
				require.Fail(t, "the put read its source after it returned", "element %d", i)
			}
		}
		interrupt(w.Get, buf)
		require.NoError(t, w.Fence(ctx))
		requirePattern(t, buf, 2)

		require.NoError(t, w.Put(ctx, next(c), 0, buf))
		require.NoError(t, w.Fence(ctx))
		requirePattern(t, w.Local(), 2)
	})
}

func TestFreeReleasesAfterItsContextEnds(t *testing.T) {
	eachKind(t, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, k kind) {
		w := open[uint64](ctx, t, c, k, 1)
		requireNilOr(t, w.Free(jobtest.Ended()), context.Canceled)
		require.ErrorIs(t, w.Put(ctx, 0, 0, []uint64{1}), status.ErrClosed)
	})
}
