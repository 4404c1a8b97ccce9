package collective

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
	"github.com/oriel-hpc/oriel/worker"
)

func TestPendingRequestOutlivesAWait(t *testing.T) {
	jobtest.Run(t, 3, mixed, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		if c.Rank() != 0 {
			t.Await("tried")
		}
		r, err := c.BarrierAsync(ctx)
		require.NoError(t, err)
		if c.Rank() == 0 {
			require.ErrorIs(t, r.Wait(jobtest.Ended()), context.Canceled)
			require.ErrorIs(t, r.Cancel(), status.ErrNotCancelable)
			require.False(t, jobtest.IsDone(r))
			t.Signal("tried")
		}
		if c.Rank() == 1 {
			<-r.Done() // progress needs no Wait
		}
		t.Concurrently(3, func(int) { require.NoError(t, r.Wait(ctx)) })
		require.True(t, jobtest.IsDone(r))
		require.NoError(t, r.Wait(jobtest.Ended()))
	})
}

func TestRequestsRunInCallOrder(t *testing.T) {
	counts := []int{1, large, 0, 700, 3, 30_000, 1, 1}
	jobtest.Run(t, 3, mixed, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		// Rank 0 starts all of its calls before any can finish.
		if c.Rank() != 0 {
			t.Await("started")
		}
		var requests []worker.Request
		results := make([][]int64, len(counts))
		for i, n := range counts {
			src := pattern(10*i+c.Rank(), n)
			if results[i] = src; i%2 == 0 {
				results[i] = make([]int64, n)
			}
			if c.Rank() == 2 { // a blocking call matches a request
				require.NoError(t, comm.Allreduce(ctx, c, results[i], src, reduce.Sum))
				require.NoError(t, c.Barrier(ctx))
				continue
			}
			sum, err := comm.AllreduceAsync(ctx, c, results[i], src, reduce.Sum)
			require.NoError(t, err)
			barrier, err := c.BarrierAsync(ctx)
			require.NoError(t, err)
			requests = append(requests, sum, barrier)
		}
		t.Signal("started")
		works(ctx, t, c)
		for _, r := range requests {
			require.NoError(t, r.Wait(ctx))
		}
		for i, n := range counts {
			same(t, sumOf(sequence(10*i, c.Size()), n), results[i], fmt.Sprint("allreduce ", i))
		}
	})
}

func TestContextBoundsOnlyTheStartOfARequest(t *testing.T) {
	jobtest.Run(t, 3, mixed, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		if c.Rank() != 0 {
			t.Await("canceled")
		}
		buf := pattern(c.Rank(), 30_000)
		start, cancel := context.WithCancel(ctx)
		r, err := comm.AllreduceAsync(start, c, buf, buf, reduce.Sum)
		cancel()
		require.NoError(t, err)
		t.Signal("canceled")
		require.NoError(t, r.Wait(ctx))
		same(t, sumOf(sequence(0, c.Size()), len(buf)), buf, "the sum")
	})
}
