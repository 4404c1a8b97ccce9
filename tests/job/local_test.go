package job

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func barrier(ctx context.Context, c *comm.Comm) error { return c.Barrier(ctx) }

func TestRunLocalRunsEachRankOnce(t *testing.T) {
	jobtest.EachTransport(t, func(t *testing.T, tr jobtest.Transport) {
		var runs [4]int
		require.NoError(t, comm.RunLocal(jobtest.Bounded(t), len(runs), func(ctx context.Context, c *comm.Comm) error {
			runs[c.Rank()]++
			return c.Barrier(ctx)
		}, tr.Options(0)...))
		assert.Equal(t, [...]int{1, 1, 1, 1}, runs)
	})
}

func TestRunLocalEndsWithARanksError(t *testing.T) {
	jobtest.EachTransport(t, func(t *testing.T, tr jobtest.Transport) {
		ctx, planted := jobtest.Bounded(t), errors.New("planted")
		err := comm.RunLocal(ctx, 3, func(ctx context.Context, c *comm.Comm) error {
			if c.Rank() == 1 {
				return planted
			}
			return c.Barrier(ctx)
		}, tr.Options(0)...)
		assert.ErrorIs(t, err, planted)
		assert.ErrorContains(t, err, "rank 1")
		assert.NoError(t, ctx.Err(), "the other ranks were left waiting")
	})
}

// This is what testing.T.FailNow does to a rank.
func TestRunLocalEndsWhenARanksGoroutineExits(t *testing.T) {
	ctx := jobtest.Bounded(t)
	err := comm.RunLocal(ctx, 3, func(ctx context.Context, c *comm.Comm) error {
		if c.Rank() == 1 {
			runtime.Goexit()
		}
		return c.Barrier(ctx)
	}, jobtest.TCP.Options(0)...)
	assert.ErrorContains(t, err, "rank 1")
	assert.NoError(t, ctx.Err(), "the other ranks were left waiting")
}

func TestRunLocalRefuses(t *testing.T) {
	ctx := jobtest.Bounded(t)
	assert.ErrorIs(t, comm.RunLocal(ctx, 0, barrier), status.ErrInvalid)
	assert.ErrorIs(t, comm.RunLocal(ctx, -1, barrier), status.ErrInvalid)
	assert.ErrorIs(t, comm.RunLocal(ctx, 1, nil), status.ErrInvalid)
	for range jobtest.Short(10, 100) { // the ranks race to report, and the cause must win over its echoes
		require.ErrorIs(t, comm.RunLocal(jobtest.Ended(), 4, barrier, jobtest.TCP.Options(0)...), context.Canceled)
	}

	err := comm.RunLocal(ctx, 3, barrier, jobtest.PerRank(func(rank int) []ucp.Option {
		if rank == 1 {
			return []ucp.Option{ucp.WithSetting("TLS", "pigeon")}
		}
		return jobtest.TCP.Options(rank)
	}))
	assert.ErrorIs(t, err, status.ErrInvalid)
	assert.ErrorContains(t, err, "pigeon")
	assert.NoError(t, ctx.Err(), "the other ranks were left waiting")
}

func TestRanksWithNoTransportInCommon(t *testing.T) {
	jobtest.EachTransport(t, func(t *testing.T, tr jobtest.Transport) {
		ctx := jobtest.Bounded(t)
		err := comm.RunLocal(ctx, 2, barrier, jobtest.PerRank(func(rank int) []ucp.Option {
			if rank == 1 {
				return []ucp.Option{ucp.WithSetting("TLS", "self")}
			}
			return tr.Options(rank)
		}))
		assert.Error(t, err)
		assert.NoError(t, ctx.Err(), "the ranks were left waiting")
	})
}
