package job

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestOneRanksBadArgumentFailsACollectiveOnAll(t *testing.T) {
	jobtest.Run(t, 3, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		err := comm.Allgather(ctx, c, make([]int, 3+c.Rank()/2), []int{1})
		require.ErrorIs(t, err, status.ErrInvalid)
		require.ErrorContains(t, err, "dst has 4 elements")
		require.NoError(t, c.Barrier(ctx))
	})
}

func TestCloseReportsAWriteThatWasRefused(t *testing.T) {
	jobtest.EachTransport(t, func(t *testing.T, tr jobtest.Transport) {
		ctx, owner := jobtest.Bounded(t), jobtest.NewWorker(t, tr)
		region, err := owner.Register(make([]byte, 8))
		require.NoError(t, err)
		ep := jobtest.Connect(t, jobtest.NewWorker(t, tr), owner)
		remote := jobtest.Unpack(t, ep, region)
		require.NoError(t, region.Close())
		if err = remote.Put(ctx, 0, []byte{1}); err == nil {
			err = ep.Close(ctx)
		}
		require.ErrorIs(t, err, status.ErrClosed)
	})
}
