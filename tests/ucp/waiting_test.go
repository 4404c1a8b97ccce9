package ucp

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/status"
	"github.com/oriel-hpc/oriel/worker"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestSmallWaitingMessageHoldsNoLargeBuffer(t *testing.T) {
	const count, all = 1000, ^uint64(0)
	ctx, w := jobtest.Bounded(t), jobtest.NewWorker(t, jobtest.TCP)
	self, large := jobtest.Connect(t, w, w), make([]byte, 32<<10)
	before := liveHeap()
	for range count {
		require.NoError(t, self.SendTag(ctx, 1, large))
		_, err := w.ProbeTag(ctx, 1, all) // so that it has had to wait
		require.NoError(t, err)
		_, err = w.RecvTag(ctx, 1, all, large)
		require.NoError(t, err)
		require.NoError(t, self.SendTag(ctx, 2, large[:8]))
	}
	require.Less(t, liveHeap()-before, count*len(large)/10)
}

func TestCloseFailsSendsThatNobodyWillReceive(t *testing.T) {
	options := jobtest.Options{Placements: []jobtest.Placement{jobtest.Processes}}
	jobtest.Run(t, 2, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		var last worker.Request
		data := make([]byte, 32<<10)
		for range 800 { // 25 MiB, which is past the receiver's allowance
			var err error
			last, err = comm.SendAsync(ctx, c, 1-c.Rank(), 0, data)
			require.NoError(t, err)
		}
		require.NoError(t, c.Close(ctx))
		require.ErrorIs(t, last.Wait(ctx), status.ErrClosed)
	})
}

func TestNilCommHasNoRanks(t *testing.T) {
	var c *comm.Comm // what Split gives a rank with a negative color
	c.Abort(nil)
	require.Equal(t, -1, c.Rank())
	require.Zero(t, c.Size())
	require.Nil(t, c.Worker())
}
