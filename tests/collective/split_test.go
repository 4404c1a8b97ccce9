package collective

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// hasMembers checks which of the job's ranks sub has, and in what order.
func hasMembers(ctx context.Context, t *jobtest.T, sub *comm.Comm, self int, want []int) {
	require.Equal(t, len(want), sub.Size())
	require.Equal(t, slices.Index(want, self), sub.Rank())
	got := make([]int, sub.Size())
	require.NoError(t, comm.Allgather(ctx, sub, got, []int{self}))
	require.Equal(t, want, got)

	from, err := comm.SendRecv(ctx, sub, next(sub), 4, []int{self}, comm.AnySource, comm.AnyTag, got)
	require.NoError(t, err)
	require.Equal(t, comm.Status{Source: previous(sub), Tag: 4, Count: 1}, from)
	require.Equal(t, want[previous(sub)], got[0])
}

func TestSplitAndDup(t *testing.T) {
	jobtest.Run(t, 5, mixed, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		self := c.Rank()
		half, err := c.Split(ctx, self%2*1000, -self)
		require.NoError(t, err)
		members := [][]int{{4, 2, 0}, {3, 1}}[self%2]
		hasMembers(ctx, t, half, self, members)

		// Equal keys keep the order. Only some ranks make this one, so the ranks
		// come to the next with different histories.
		if self%2 == 0 {
			inner, err := half.Split(ctx, min(half.Rank(), 1), 0)
			require.NoError(t, err)
			hasMembers(ctx, t, inner, self, [][]int{{4}, {2, 0}}[min(half.Rank(), 1)])
			defer func() { require.NoError(t, inner.Close(ctx)) }()
		}

		some, err := c.Split(ctx, min(self-2, 0), 0)
		require.NoError(t, err)
		if self < 2 {
			require.Nil(t, some)
		} else {
			hasMembers(ctx, t, some, self, []int{2, 3, 4})
			require.NoError(t, some.Close(ctx))
		}

		dup, err := half.Dup(ctx)
		require.NoError(t, err)
		require.NoError(t, half.Close(ctx))
		require.ErrorIs(t, half.Barrier(ctx), status.ErrClosed)
		hasMembers(ctx, t, dup, self, members)
		require.NoError(t, dup.Close(ctx))
		hasMembers(ctx, t, c, self, sequence(0, 5))
	})
}

func TestSplitSharedSuitsASharedWindow(t *testing.T) {
	jobtest.Run(t, 5, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		var members []int
		for rank := c.Size() - 1; rank >= 0; rank-- {
			if rank == c.Rank() || t.Transport.Between(c.Rank(), rank) == "shm" {
				members = append(members, rank)
			}
		}
		host, err := c.SplitShared(ctx, -c.Rank())
		require.NoError(t, err)
		hasMembers(ctx, t, host, c.Rank(), members)

		w, err := rma.AllocateShared[int64](ctx, host, 100)
		require.NoError(t, err)
		copy(w.Local(), pattern(c.Rank(), 100))
		require.NoError(t, w.Fence(ctx))
		for i, rank := range members {
			theirs, err := w.Shared(i)
			require.NoError(t, err)
			same(t, pattern(rank, 100), theirs, fmt.Sprint("the memory of rank ", rank))
		}
		require.NoError(t, w.Free(ctx))
		require.NoError(t, host.Close(ctx))
	})
}

func TestCollectivesOnSeveralGoroutinesAtOnce(t *testing.T) {
	const rounds = 6
	jobtest.Run(t, 3, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		dup, err := c.Dup(ctx)
		require.NoError(t, err)
		reversed, err := c.Split(ctx, 0, -c.Rank())
		require.NoError(t, err)
		allocated, err := rma.Allocate[int64](ctx, c, 8)
		require.NoError(t, err)
		created, err := rma.Create(ctx, c, make([]int64, 8))
		require.NoError(t, err)

		sums := func(c *comm.Comm, seed int) {
			for round := range rounds {
				seed, n := seed+10*round, []int{1, 500, 20_000}[round%3]
				// Making communicators and windows must be safe at once, too.
				child, err := c.Dup(ctx)
				require.NoError(t, err)
				w, err := rma.Allocate[byte](ctx, c, 1)
				require.NoError(t, err)
				for _, c := range []*comm.Comm{c, child} {
					buf := pattern(seed+c.Rank(), n)
					require.NoError(t, comm.Allreduce(ctx, c, buf, buf, reduce.Sum))
					same(t, sumOf(sequence(seed, c.Size()), n), buf, "the sum")
				}
				require.NoError(t, w.Free(ctx))
				require.NoError(t, child.Close(ctx))
			}
		}
		fences := func(w *rma.Window[int64], seed int) {
			for round := range rounds {
				seed := seed + 10*round
				require.NoError(t, w.Put(ctx, next(c), 0, pattern(seed+c.Rank(), 8)))
				require.NoError(t, w.Fence(ctx))
				same(t, pattern(seed+previous(c), 8), w.Local(), "the window")
				require.NoError(t, w.Fence(ctx))
			}
			require.NoError(t, w.Free(ctx))
		}
		comms, windows := []*comm.Comm{c, dup, reversed}, []*rma.Window[int64]{allocated, created}
		t.Concurrently(len(comms)+len(windows), func(i int) {
			if i < len(comms) {
				sums(comms[i], 1000*i)
			} else {
				fences(windows[i-len(comms)], 1000*i)
			}
		})
		require.NoError(t, dup.Close(ctx))
		require.NoError(t, reversed.Close(ctx))
	})
}
