package comm_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
	"github.com/oriel-hpc/oriel/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func run(t *testing.T, n int, rank func(context.Context, *comm.Comm), opts ...ucp.Option) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	require.NoError(t, comm.RunLocal(ctx, n, func(ctx context.Context, c *comm.Comm) error {
		rank(ctx, c)
		return nil
	}, append(opts, ucp.WithSetting("NET_DEVICES", "lo"))...))
}

func fill(n int, at func(i int) int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = at(i)
	}
	return s
}

// The lengths select each algorithm, and the last spans two rounds of a reduction.
func TestCollectives(t *testing.T) {
	for size, lengths := range map[int][]int{1: {3, 5000}, 2: {0, 1, 70001}, 3: {7, 3000, 66001}, 11: {1, 30, 400}} {
		run(t, size, func(ctx context.Context, c *comm.Comm) {
			for _, n := range lengths {
				checkCollectives(ctx, t, c, n)
				checkUneven(ctx, t, c, n)
			}
		})
	}
}

func checkCollectives(ctx context.Context, t *testing.T, c *comm.Comm, n int) {
	size, rank, root := c.Size(), c.Rank(), c.Size()/2
	check := func(name string, err error, got []int, want func(i int) int) {
		require.NoError(t, err)
		require.True(t, slices.Equal(got, fill(len(got), want)), "%s of %d at rank %d of %d", name, n, rank, size)
	}
	atRoot := func(s []int) []int {
		if rank != root {
			return nil
		}
		return s
	}
	of := func(rank int) func(int) int { return func(i int) int { return i*size + rank } }
	own := func() []int { return fill(n*size, of(rank)) }
	sum := func(i int) int { return i*size*size + size*(size-1)/2 }
	gathered := func(i int) int { return of(i / n)(i % n) }

	buf := own()
	check("broadcast", comm.Broadcast(ctx, c, root, buf), buf, of(root))
	check("allreduce", comm.Allreduce(ctx, c, buf, own(), reduce.Sum), buf, sum)
	check("replace", comm.Allreduce(ctx, c, buf, own(), reduce.Replace), buf, of(size-1))
	check("no op", comm.Allreduce(ctx, c, buf, own(), reduce.NoOp), buf, of(0))
	check("gather", comm.Gather(ctx, c, root, buf, own()[:n]), atRoot(buf), gathered)
	check("scatter", comm.Scatter(ctx, c, root, buf[:n], atRoot(own())), buf[:n], func(i int) int { return of(root)(rank*n + i) })
	buf = own()
	check("reduce", comm.Reduce(ctx, c, root, buf, buf, reduce.Sum), atRoot(buf), sum)
	check("allgather", comm.Allgather(ctx, c, buf, own()[:n]), buf, gathered)
	buf = own()
	check("alltoall", comm.Alltoall(ctx, c, buf, buf), buf, func(i int) int { return of(i / n)(rank*n + i%n) })
}

func checkUneven(ctx context.Context, t *testing.T, c *comm.Comm, n int) {
	part := func(from, to int) []int {
		return fill((from+2*to+1)%3*n/2, func(i int) int { return i<<16 | from<<8 | to })
	}
	pack := func(part func(rank int) []int) (all, counts []int) {
		for rank := range c.Size() {
			p := part(rank)
			all, counts = append(all, p...), append(counts, len(p))
		}
		return all, counts
	}
	want, counts := pack(func(from int) []int { return part(from, 0) })
	got := make([]int, len(want))
	require.NoError(t, comm.AllgatherUneven(ctx, c, got, part(c.Rank(), 0), counts))
	require.True(t, slices.Equal(want, got))

	want, counts = pack(func(from int) []int { return part(from, c.Rank()) })
	src, srcCounts := pack(func(to int) []int { return part(c.Rank(), to) })
	got = make([]int, len(want))
	require.NoError(t, comm.AlltoallUneven(ctx, c, got, counts, src, srcCounts))
	require.True(t, slices.Equal(want, got))
}

func TestUnevenMismatch(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *comm.Comm) {
		counts, dst := []int{1, 1, 1}, make([]int32, 3)
		if c.Rank() == 2 {
			counts, dst = []int{1, 5, 1}, make([]int32, 7)
		}
		err := comm.AllgatherUneven(ctx, c, dst, []int32{1}, counts)
		assert.ErrorIs(t, err, status.ErrMismatch)
		assert.ErrorContains(t, err, "rank 0 passed 4 bytes as the part of rank 1 but rank 2 passed 20 bytes")
		err = comm.AlltoallUneven(ctx, c, dst, counts, []int32{1, 2, 3}, []int{1, 1, 1})
		assert.ErrorIs(t, err, status.ErrMismatch)
		assert.ErrorContains(t, err, "rank 1 sends 4 bytes to rank 2 but rank 2 expects 20 bytes")
		assert.Equal(t, make([]int32, len(dst)), dst)
	})
}

func TestAsyncCollectivesRunInOrder(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *comm.Comm) {
		starting, cancel := context.WithCancel(ctx)
		v := []int{1}
		var requests []worker.Request
		for range 4 {
			r, err := comm.AllreduceAsync(starting, c, v, v, reduce.Sum)
			require.NoError(t, err)
			requests = append(requests, r)
		}
		cancel()
		require.NoError(t, comm.Allreduce(ctx, c, v, v, reduce.Sum))
		assert.Equal(t, []int{3 * 3 * 3 * 3 * 3}, v)
		assert.NoError(t, worker.WaitAll(ctx, requests...))
	})
}

func TestClosingTheJobEndsItsCommunicators(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *comm.Comm) {
		dup, err := c.Dup(ctx)
		require.NoError(t, err)
		var r worker.Request
		if c.Rank() == 0 {
			r, err = dup.BarrierAsync(ctx)
			require.NoError(t, err)
		}
		require.NoError(t, c.Close(ctx))
		if c.Rank() == 0 {
			assert.ErrorIs(t, r.Wait(ctx), status.ErrClosed)
		}
		assert.ErrorIs(t, dup.Barrier(ctx), status.ErrClosed)
		assert.NoError(t, dup.Close(ctx))
	})
}

func TestMessagesOnASplit(t *testing.T) {
	run(t, 2, func(ctx context.Context, world *comm.Comm) {
		c, err := world.Split(ctx, 0, -world.Rank())
		require.NoError(t, err)
		other := 1 - c.Rank()
		buf := slices.Repeat([]int{c.Rank()}, 50000)
		got, err := comm.SendRecv(ctx, c, other, 3, buf, comm.AnySource, comm.AnyTag, buf)
		require.NoError(t, err)
		assert.Equal(t, comm.Status{Source: other, Tag: 3, Count: len(buf)}, got)
		assert.False(t, slices.Contains(buf, c.Rank()))

		r, err := comm.RecvAsync(ctx, c, other, 4, make([]int32, 2), nil)
		require.NoError(t, err)
		require.NoError(t, comm.Send(ctx, c, other, 4, make([]byte, 5)))
		assert.ErrorIs(t, r.Wait(ctx), status.ErrMismatch)

		require.NoError(t, c.Close(ctx))
		assert.ErrorIs(t, comm.Send(ctx, c, other, 0, buf), status.ErrClosed)
	})
}

func TestAnySourceFailsWhenAllOthersHave(t *testing.T) {
	run(t, 3, func(ctx context.Context, c *comm.Comm) {
		if c.Rank() != 0 {
			_, err := comm.Recv[byte](ctx, c, 0, 0, nil)
			require.NoError(t, err)
			if c.Rank() == 2 {
				require.NoError(t, comm.Send(ctx, c, 0, 0, []byte{1}))
			}
			leave(ctx, c)
			return
		}
		require.NoError(t, comm.Send[byte](ctx, c, 1, 0, nil))
		_, err := comm.Recv[byte](ctx, c, 1, 0, nil)
		require.ErrorIs(t, err, status.ErrPeerFailed)
		first, err := comm.RecvAsync(ctx, c, comm.AnySource, 0, make([]byte, 1), nil)
		require.NoError(t, err)
		second, err := comm.RecvAsync(ctx, c, comm.AnySource, 0, make([]byte, 1), nil)
		require.NoError(t, err)
		require.NoError(t, comm.Send[byte](ctx, c, 2, 0, nil))
		assert.NoError(t, first.Wait(ctx))
		assert.ErrorIs(t, second.Wait(ctx), status.ErrPeerFailed)
		_, err = comm.Probe[byte](ctx, c, comm.AnySource, 0)
		assert.ErrorIs(t, err, status.ErrPeerFailed)
		leave(ctx, c)
	})
}

// leave closes c without waiting for the other ranks.
func leave(ctx context.Context, c *comm.Comm) {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_ = c.Close(ended) // it fails, and still releases
}

func TestSplitShared(t *testing.T) {
	for transports, want := range map[string]int{"shm": 3, "tcp": 1} {
		t.Run(transports, func(t *testing.T) {
			probe, err := ucp.NewContext(ucp.WithSetting("TLS", transports))
			if errors.Is(err, status.ErrUnavailable) {
				t.Skip(err)
			}
			require.NoError(t, err)
			require.NoError(t, probe.Close(t.Context()))
			run(t, 3, func(ctx context.Context, c *comm.Comm) {
				shared, err := c.SplitShared(ctx, 0)
				require.NoError(t, err)
				assert.Equal(t, want, shared.Size())
				assert.NoError(t, shared.Close(ctx))
			}, ucp.WithSetting("TLS", transports))
		})
	}
}
