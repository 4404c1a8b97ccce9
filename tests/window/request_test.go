package window

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
	"github.com/oriel-hpc/oriel/worker"
)

func TestGetAccumulateFetchesThenCombines(t *testing.T) {
	const n = 20_001
	eachExposure(t, n, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		to, at := next(c), e.base[next(c)]
		model := make([]uint64, n)
		for i, op := range []reduce.Op{reduce.Replace, reduce.Sum, reduce.NoOp, reduce.Xor, reduce.Max, reduce.Prod} {
			for _, size := range []int{0, 1, 9, n} {
				src, old := pattern(i, size), make([]uint64, size)
				want := slices.Clone(model[n-size:])
				for j, v := range src {
					model[n-size+j] = combined(op, want[j], v)
				}
				switch {
				case op == reduce.NoOp:
					src = nil
				case i%2 == 1:
					old = src
				}
				require.NoError(t, e.GetAccumulate(ctx, to, at+n-size, old, src, op))
				requireSame(t, want, old, fmt.Sprint(op))
			}
		}
		two := []uint64{1, 1}
		require.ErrorIs(t, e.GetAccumulate(ctx, to, at, two[:1], two, reduce.Sum), status.ErrInvalid)
		require.ErrorIs(t, e.GetAccumulate(ctx, to, at, two, nil, reduce.Sum), status.ErrInvalid)
		require.ErrorIs(t, e.GetAccumulate(ctx, to, at+n-1, two, nil, reduce.NoOp), status.ErrOutOfRange)
		require.NoError(t, e.Fence(ctx))
		requireSame(t, model, e.mine, "load")
	})
}

func TestEveryOperationHasARequestForm(t *testing.T) {
	const n = 10_000
	eachExposure(t, 4*n+3, jobtest.Options{Transports: mixed().Transports}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		to, at := next(c), e.base[next(c)]
		before := pattern(1, len(e.mine))
		copy(e.mine, before)
		require.NoError(t, e.Fence(ctx))

		var requests []worker.Request
		add := func(r worker.Request, err error) {
			require.NoError(t, err)
			requests = append(requests, r)
		}
		src, got, old := pattern(2, n), make([]uint64, n), make([]uint64, n)
		var fetched [3]uint64
		add(e.PutAsync(ctx, to, at, src))
		add(e.GetAsync(ctx, to, at+n, got))
		add(e.AccumulateAsync(ctx, to, at+2*n, src, reduce.Sum))
		add(e.GetAccumulateAsync(ctx, to, at+3*n, old, src, reduce.Xor))
		add(e.FetchAndOpAsync(ctx, to, at+4*n, &fetched[0], 5, reduce.Sum))
		add(e.CompareAndSwapAsync(ctx, to, at+4*n+1, &fetched[1], before[4*n+1], 6))
		add(e.CompareAndSwapAsync(ctx, to, at+4*n+2, &fetched[2], 0, 7))
		require.NoError(t, worker.WaitAll(ctx, requests...))
		clear(src) // the requests have let go of it
		requireSame(t, before[n:2*n], got, "get")
		requireSame(t, before[3*n:4*n], old, "get-accumulate")
		require.Equal(t, before[4*n:], fetched[:])

		_, err := e.FetchAndOpAsync(ctx, to, at, nil, 1, reduce.Sum)
		require.ErrorIs(t, err, status.ErrInvalid)
		_, err = e.CompareAndSwapAsync(ctx, to, at, nil, 0, 1)
		require.ErrorIs(t, err, status.ErrInvalid)

		want := slices.Clone(before)
		for i, v := range pattern(2, n) {
			want[i] = v
			want[2*n+i] += v
			want[3*n+i] ^= v
		}
		want[4*n] += 5
		want[4*n+1] = 6
		require.NoError(t, e.Fence(ctx))
		requireSame(t, want, e.mine, "load")
	})
}

func TestAnyNumberOfRequestsMayBeOutstanding(t *testing.T) {
	n := jobtest.Short(1200, 100_000) // more than a worker queues
	jobtest.Run(t, 3, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w := open[uint64](ctx, t, c, created, n+1)
		fill(w.Local()[:n], 1)
		require.NoError(t, w.Fence(ctx))
		requests, values := make([]worker.Request, n), make([]uint64, n)
		for i := range requests {
			var err error
			switch i % 4 {
			case 0:
				values[i] = word(2, i)
				requests[i], err = w.PutAsync(ctx, next(c), i, values[i:i+1])
			case 1:
				requests[i], err = w.GetAsync(ctx, next(c), i, values[i:i+1])
			case 2:
				values[i] = 1
				requests[i], err = w.AccumulateAsync(ctx, next(c), i, values[i:i+1], reduce.Sum)
			case 3:
				requests[i], err = w.FetchAndOpAsync(ctx, next(c), n, &values[i], 1, reduce.Sum)
			}
			require.NoError(t, err)
		}
		require.NoError(t, worker.WaitAll(ctx, requests...))
		require.NoError(t, w.Fence(ctx))

		want, seen := append(pattern(1, n), uint64(n/4)), make([]bool, n/4)
		for i := 0; i < n; i += 4 {
			want[i] = word(2, i)
			require.True(t, values[i+1] == word(1, i+1), "the get of element %d", i+1)
			want[i+2]++
			seen[values[i+3]] = true
		}
		require.Equal(t, -1, slices.Index(seen, false), "a value that no fetch-add returned")
		requireSame(t, want, w.Local(), "load")
		require.NoError(t, w.Free(ctx))
	})
}
