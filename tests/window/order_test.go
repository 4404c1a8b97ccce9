package window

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
	"github.com/oriel-hpc/oriel/worker"
)

// With no flush between them, each way to write is followed by each way to read
// or update the write's last elements, at sizes that take different paths.
func TestOperationsOnOnePlaceKeepTheirOrder(t *testing.T) {
	sizes := jobtest.Short([]int{1, 5000}, []int{1, 600, 5000})
	if large {
		sizes = append(sizes, 40_000, 300_000)
	}
	n := slices.Max(sizes)
	eachExposure(t, n, acrossProcesses, func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		to, end := next(c), e.base[next(c)]+n
		row := func(s []uint64) rma.Block { return rma.Block{Len: 1, Rows: stride(len(s), 1, 1)} }
		writes := []func(src []uint64) error{
			func(s []uint64) error { return e.Put(ctx, to, end-len(s), s) },
			func(s []uint64) error { return awaiting(ctx)(e.PutAsync(ctx, to, end-len(s), s)) },
			func(s []uint64) error { return e.Accumulate(ctx, to, end-len(s), s, reduce.Replace) },
			func(s []uint64) error { return e.PutStrided(ctx, to, end-len(s), s, row(s)) },
			func(s []uint64) error { return e.PutIndexed(ctx, to, []int{end - len(s)}, s) },
		}
		reads := []func(dst []uint64) error{
			func(s []uint64) error { return e.Get(ctx, to, end-len(s), s) },
			func(s []uint64) error { return e.GetAccumulate(ctx, to, end-len(s), s, nil, reduce.NoOp) },
			func(s []uint64) error { return e.GetStrided(ctx, to, end-len(s), s, row(s)) },
		}
		model, got, round := make([]uint64, n), make([]uint64, n), 0
		write := func(way, size int) {
			round++
			fill(got[:size], round)
			copy(model[n-size:], got)
			require.NoError(t, writes[way](got[:size]))
			clear(got[:size])
		}
		check := func(way, size int, what string) {
			require.NoError(t, reads[way](got[:size]))
			requireSame(t, model[n-size:], got[:size], what)
		}
		for way := range writes {
			for _, first := range sizes {
				for _, second := range sizes {
					what := fmt.Sprintf("write %d of %d elements, then %d", way, first, second)
					for read := range reads {
						write(way, first)
						check(read, second, fmt.Sprint(what, " by read ", read))
					}
					write(way, first)
					write(0, second)
					check(0, max(first, second), what+" put")

					write(way, first)
					require.NoError(t, e.Accumulate(ctx, to, end-second, pattern(0, second), reduce.Sum))
					for i := range second {
						model[n-second+i] += word(0, i)
					}
					check(0, max(first, second), what+" added")
				}
			}
		}
	})
}

func TestSmallOperationsNeverOvertakeALargeOne(t *testing.T) {
	const n, small = 3 << 16, 64 // more than a frame
	eachExposure(t, n, acrossProcesses, func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		to, at := next(c), e.base[next(c)]
		for round, write := range []func([]uint64) error{
			func(s []uint64) error { return e.Accumulate(ctx, to, at, s, reduce.Replace) },
			func(s []uint64) error { return e.Put(ctx, to, at, s) },
		} {
			want := pattern(round, n)
			require.NoError(t, write(want))
			for i := n - 1; i >= 0; i -= n / small { // the end lands last
				require.NoError(t, e.Accumulate(ctx, to, at+i, []uint64{1}, reduce.Sum))
				want[i]++
			}
			require.Equal(t, want[n-2], load(ctx, t, e.Window, to, at+n-2))
			require.NoError(t, e.Fence(ctx))
			requireSame(t, want, e.mine, fmt.Sprint("round ", round))
			require.NoError(t, c.Barrier(ctx))
		}
	})
}

// The ranks signal past the library, where a message might push the data ahead of it.
func TestFlushAloneMakesDataVisible(t *testing.T) {
	const n = 1 << 17
	round := 0
	eachExposure(t, n, acrossProcesses, func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		for origin := range c.Size() {
			for _, size := range []int{1, n} {
				round++
				target, flushed := (origin+1)%c.Size(), fmt.Sprint("flushed", round)
				switch c.Rank() {
				case origin:
					require.NoError(t, e.Put(ctx, target, e.base[target], pattern(round, size)))
					require.NoError(t, e.Flush(ctx, target))
					t.Signal(flushed)
				case target:
					t.Await(flushed)
					e.Sync()
					require.Equal(t, word(round, size-1), e.mine[size-1])
					requirePattern(t, e.mine[:size], round)
				default:
					got := make([]uint64, size)
					t.Await(flushed)
					if theirs, err := e.Shared(target); err == nil {
						e.Sync()
						requirePattern(t, theirs[:size], round)
					}
					require.Equal(t, word(round, size-1), load(ctx, t, e.Window, target, e.base[target]+size-1))
					require.NoError(t, e.Get(ctx, target, e.base[target], got))
					requirePattern(t, got, round)
				}
				require.NoError(t, c.Barrier(ctx))
			}
		}
	})
}

// The target overwrites its memory as soon as it may, and the origin looks at
// its buffer without having waited for the request.
func TestEpochsEndAfterTheirGets(t *testing.T) {
	const n = 1 << 18
	eachExposure(t, n, acrossProcesses, func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		// In a mix, rank 0 is read over both transports.
		got := make([]uint64, n)
		var request worker.Request
		get := func() (err error) {
			request, err = e.GetAsync(ctx, 0, e.base[0], got)
			return err
		}
		fence, barrier := func() error { return e.Fence(ctx) }, func() error { return c.Barrier(ctx) }
		for round, epoch := range []struct{ origin, target []func() error }{
			{[]func() error{get, fence}, []func() error{fence}},
			{
				[]func() error{func() error { return e.Start(ctx, []int{0}) }, get, func() error { return e.Complete(ctx) }},
				[]func() error{func() error { return e.Post(ctx, []int{1, 2}) }, func() error { return e.WaitComplete(ctx) }},
			},
			{
				[]func() error{func() error { return e.Lock(ctx, 0, rma.LockShared) }, barrier, get, func() error { return e.Unlock(ctx, 0) }},
				[]func() error{barrier, func() error { return e.Lock(ctx, 0, rma.LockExclusive) }, func() error { return e.Unlock(ctx, 0) }},
			},
		} {
			steps := epoch.origin
			if c.Rank() == 0 {
				fill(e.mine, round)
				steps = epoch.target
			}
			require.NoError(t, c.Barrier(ctx))
			for _, step := range steps {
				require.NoError(t, step())
			}
			if c.Rank() == 0 {
				e.mine[n-1] = 0 // the end is read last
				clear(e.mine)
			} else {
				require.Equal(t, word(round, n-1), got[n-1], "epoch %d", round)
				requirePattern(t, got, round)
				require.NoError(t, request.Wait(ctx))
			}
			require.NoError(t, c.Barrier(ctx))
		}
	})
}
