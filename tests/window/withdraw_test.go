package window

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

var twoProcessesOnSHM = jobtest.Options{Placements: []jobtest.Placement{jobtest.Processes}, Transports: []jobtest.Transport{jobtest.SHM}}

func TestNothingIsWrittenAfterAFreeThatSucceeded(t *testing.T) {
	jobtest.Run(t, 2, twoProcessesOnSHM, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		buf := slices.Repeat([]byte{byte(c.Rank())}, jobtest.Short(32<<20, 128<<20))
		w, err := rma.Create(ctx, c, buf)
		require.NoError(t, err)
		if c.Rank() == 1 {
			request, err := w.PutAsync(ctx, 0, 0, buf)
			require.NoError(t, err)
			_ = w.Free(jobtest.Ended()) // it releases, whether or not it had to wait
			_ = request.Wait(ctx)
			t.Signal("settled")
		} else if w.Free(ctx) == nil {
			clear(buf[len(buf)-1:])
			t.Await("settled")
			require.Zero(t, buf[len(buf)-1])
		}
	})
}

func TestLargePutToATargetThatGaveUpItsFreeFails(t *testing.T) {
	jobtest.Run(t, 2, twoProcessesOnSHM, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w := open[byte](ctx, t, c, created, 1<<20)
		if c.Rank() == 0 {
			require.ErrorIs(t, w.Free(jobtest.Ended()), context.Canceled)
		}
		require.NoError(t, c.Barrier(ctx))
		if c.Rank() == 1 {
			err := w.Put(ctx, 0, 0, w.Local())
			if err == nil {
				err = w.Flush(ctx, 0)
			}
			require.ErrorIs(t, err, status.ErrClosed)
		}
	})
}

func TestWriteAfterDetachFailsInItsOwnCall(t *testing.T) {
	jobtest.Run(t, 2, twoProcessesOnSHM, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w, err := rma.CreateDynamic[int](ctx, c)
		require.NoError(t, err)
		news := open[int](ctx, t, c, allocated, 0) // mapped, so it does not order the connection
		for round, start := 1, time.Now(); gather(ctx, t, c, []bool{time.Since(start) < 200*time.Millisecond})[0]; round++ {
			offset, err := w.Attach(make([]int, 1))
			require.NoError(t, err)
			theirs := gather(ctx, t, c, []int{offset})[0]
			store(ctx, t, w, 0, theirs, 1)
			require.NoError(t, w.Fence(ctx))
			if c.Rank() == 0 {
				require.NoError(t, w.Detach(offset))
				require.NoError(t, news.Notify(ctx, 1))
				continue
			}
			require.NoError(t, news.WaitNotify(ctx, 0, round))
			require.ErrorIs(t, w.Put(ctx, 0, theirs, []int{2}), status.ErrOutOfRange)
		}
		require.NoError(t, w.Free(ctx))
	})
}

func TestLongFetchPastAnAttachmentChangesNothing(t *testing.T) {
	jobtest.Run(t, 1, twoProcessesOnSHM, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w, err := rma.CreateDynamic[int](ctx, c)
		require.NoError(t, err)
		buf := make([]int, 10000)
		offset, err := w.Attach(buf)
		require.NoError(t, err)
		ones := slices.Repeat([]int{1}, 25000)
		require.ErrorIs(t, w.GetAccumulate(ctx, 0, offset, ones, ones, reduce.Sum), status.ErrOutOfRange)
		require.Zero(t, slices.Max(buf))
	})
}
