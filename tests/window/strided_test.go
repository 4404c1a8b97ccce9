package window

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// eachElement calls f with the places of a block's elements in the caller's slice and at the target.
func eachElement(b rma.Block, f func(local, target int)) {
	count := func(a rma.Axis) int {
		if a == (rma.Axis{}) {
			return 1
		}
		return a.Count
	}
	for plane := range count(b.Planes) {
		for row := range count(b.Rows) {
			for i := range b.Len {
				f(plane*b.Planes.Local+row*b.Rows.Local+i, plane*b.Planes.Target+row*b.Rows.Target+i)
			}
		}
	}
}

// extents returns how many elements a block spans in the caller's slice and at the target.
func extents(b rma.Block) (local, target int) {
	eachElement(b, func(l, t int) { local, target = max(local, l+1), max(target, t+1) })
	return local, target
}

func stride(count, local, target int) rma.Axis {
	return rma.Axis{Count: count, Local: local, Target: target}
}

func TestStridedBlocks(t *testing.T) {
	const n = 30_000
	blocks := []rma.Block{
		{Len: 5},
		{Len: 1, Rows: stride(100, 1, 64)},                           // a column, from a packed slice
		{Len: 1, Rows: stride(100, 64, 1)},                           // and the reverse
		{Len: 8, Rows: stride(9, 8, 8)},                              // no gaps
		{Len: 3, Planes: stride(4, 5, 7)},                            // no rows
		{Len: 1, Rows: stride(30, 1, 20), Planes: stride(20, 30, 1)}, // a transpose
		{Len: 7, Rows: stride(5, 9, 16), Planes: stride(6, 50, 256)},
		{Len: 13, Rows: stride(40, 13, 17), Planes: stride(35, 520, 700)}, // frames end inside rows
		{Len: 9000, Rows: stride(3, 9001, 9500)},                          // a row exceeds a frame
		{Len: 1, Rows: stride(8191, 1, 2)},
		{Len: 1, Rows: stride(8192, 2, 3)},
		{Len: 1, Rows: stride(8193, 3, 2)},
		{Len: 0, Rows: stride(3, 1, 1)},
		{Len: 4, Rows: stride(0, 4, 4)},
		{Len: 4, Rows: stride(2, 4, 4), Planes: stride(0, 8, 8)},
	}
	eachExposure(t, n, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		to, wait := next(c), awaiting(ctx)
		model, all := make([]uint64, n), make([]uint64, n)
		for i, b := range blocks {
			local, span := extents(b)
			offset := (n - span) * (i % 2) // at either end of the window
			at := e.base[to] + offset
			src, addend, got, want := pattern(i, local), pattern(i+100, local), pattern(99, local), pattern(99, local)
			eachElement(b, func(l, r int) {
				want[l] = src[l] + addend[l]
				model[offset+r] = want[l]
			})
			if i%3 > 0 {
				require.NoError(t, e.PutStrided(ctx, to, at, src, b))
				clear(src)
				require.NoError(t, e.AccumulateStrided(ctx, to, at, addend, b, reduce.Sum))
				clear(addend)
				require.NoError(t, e.GetStrided(ctx, to, at, got, b))
			} else {
				require.NoError(t, wait(e.PutStridedAsync(ctx, to, at, src, b)))
				clear(src)
				require.NoError(t, wait(e.AccumulateStridedAsync(ctx, to, at, addend, b, reduce.Sum)))
				clear(addend)
				require.NoError(t, wait(e.GetStridedAsync(ctx, to, at, got, b)))
			}
			requireSame(t, want, got, fmt.Sprintf("the get of %+v", b))
			require.NoError(t, e.Get(ctx, to, e.base[to], all))
			requireSame(t, model, all, fmt.Sprintf("the window after %+v", b))
		}
	})
}

func TestIndexedLists(t *testing.T) {
	const n = 30_000
	scattered := func(count, each int) []int {
		offsets := make([]int, count)
		for i := range offsets {
			offsets[i] = int(word(count, i) >> 20 % uint64(n-each+1))
		}
		return offsets
	}
	lists := []struct {
		each    int
		offsets []int
	}{
		{1, nil},
		{1, []int{n - 1, 0}},
		{1, []int{5, 5, 4, 5}}, // repeats apply in order
		{3, []int{10, 9, 11, n - 3}},
		{1, scattered(20_000, 1)},
		{7, scattered(3000, 7)},
		{9000, []int{20_000, 1, 8000}},
	}
	eachExposure(t, n, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		to, wait := next(c), awaiting(ctx)
		model, all := make([]uint64, n), make([]uint64, n)
		for i, list := range lists {
			size := list.each * len(list.offsets)
			place := func(j int) *uint64 { return &model[list.offsets[j/list.each]+j%list.each] }
			src, addend, got, want := pattern(i, size), pattern(i+100, size), make([]uint64, size), make([]uint64, size)
			for j, v := range src {
				*place(j) = v
			}
			for j, v := range addend {
				*place(j) += v
			}
			for j := range want {
				want[j] = *place(j)
			}
			offsets := shifted(list.offsets, e.base[to])
			if i%3 > 0 {
				require.NoError(t, e.PutIndexed(ctx, to, offsets, src))
				clear(src)
				require.NoError(t, e.AccumulateIndexed(ctx, to, offsets, addend, reduce.Sum))
				clear(addend)
				require.NoError(t, e.GetIndexed(ctx, to, offsets, got))
			} else {
				require.NoError(t, wait(e.PutIndexedAsync(ctx, to, offsets, src)))
				clear(src)
				require.NoError(t, wait(e.AccumulateIndexedAsync(ctx, to, offsets, addend, reduce.Sum)))
				clear(addend)
				require.NoError(t, wait(e.GetIndexedAsync(ctx, to, offsets, got)))
			}
			requireSame(t, want, got, fmt.Sprint("the get of list ", i))
			require.NoError(t, e.Get(ctx, to, e.base[to], all))
			requireSame(t, model, all, fmt.Sprint("the window after list ", i))
		}
	})
}

func shifted(offsets []int, by int) []int {
	offsets = slices.Clone(offsets)
	for i := range offsets {
		offsets[i] += by
	}
	return offsets
}

func TestScatteredAccumulatesAreAtomic(t *testing.T) {
	const n = 500
	rounds := jobtest.Short(8, 40)
	eachExposure(t, 2*n, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[int]) {
		ones, offsets, want := slices.Repeat([]int{1}, n), make([]int, n), make([]int, 2*n)
		for i := range n {
			offsets[i] = e.base[0] + 2*(n-1-i)
			want[2*i] = 2 * rounds * c.Size()
		}
		for range rounds {
			require.NoError(t, e.AccumulateStrided(ctx, 0, e.base[0], ones, rma.Block{Len: 1, Rows: stride(n, 1, 2)}, reduce.Sum))
			require.NoError(t, e.AccumulateIndexed(ctx, 0, offsets, ones, reduce.Sum))
		}
		require.NoError(t, e.Fence(ctx))
		if c.Rank() == 0 {
			requireSame(t, want, e.mine, "sums")
		}
	})
}

func TestBadLayoutsWriteNothing(t *testing.T) {
	const n = 100
	eachExposure(t, n, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[uint64]) {
		to, at, buf := next(c), e.base[next(c)], pattern(1, 12)
		for b, want := range map[rma.Block]error{
			{Len: -1}:                                                  status.ErrInvalid,
			{Len: 13}:                                                  status.ErrInvalid,
			{Len: 1, Rows: stride(-1, 1, 1)}:                           status.ErrInvalid,
			{Len: 1, Rows: stride(2, -1, 1)}:                           status.ErrInvalid,
			{Len: 1, Planes: stride(2, 1, -1)}:                         status.ErrInvalid,
			{Len: 2, Rows: stride(2, 11, 2)}:                           status.ErrInvalid,
			{Len: 1, Rows: stride(5, 1<<62, 1)}:                        status.ErrInvalid, // the extent wraps
			{Len: 2, Rows: stride(2, 2, n-1)}:                          status.ErrOutOfRange,
			{Len: 1, Rows: stride(2, 1, 1<<61)}:                        status.ErrOutOfRange, // wraps in bytes
			{Len: 1, Rows: stride(5, 1, 1<<62)}:                        status.ErrOutOfRange,
			{Len: 1, Rows: stride(2, 1, 50), Planes: stride(2, 2, 50)}: status.ErrOutOfRange,
		} {
			assert.ErrorIs(t, e.PutStrided(ctx, to, at, buf, b), want, "%+v", b)
			assert.ErrorIs(t, e.GetStrided(ctx, to, at, buf, b), want, "%+v", b)
			assert.ErrorIs(t, e.AccumulateStrided(ctx, to, at, buf, b, reduce.Sum), want, "%+v", b)
		}
		for _, list := range []struct {
			offsets []int
			want    error
		}{
			{nil, status.ErrInvalid},
			{[]int{at, at, at, at, at}, status.ErrInvalid},
			{[]int{at, at + n - 5}, status.ErrOutOfRange},
			{[]int{at, -1}, status.ErrOutOfRange},
			{[]int{at, at + 1<<61}, status.ErrOutOfRange},
			{[]int{at, math.MaxInt}, status.ErrOutOfRange},
		} {
			assert.ErrorIs(t, e.PutIndexed(ctx, to, list.offsets, buf), list.want, list.offsets)
			assert.ErrorIs(t, e.GetIndexed(ctx, to, list.offsets, buf), list.want, list.offsets)
			assert.ErrorIs(t, e.AccumulateIndexed(ctx, to, list.offsets, buf, reduce.Sum), list.want, list.offsets)
		}
		long := append(slices.Repeat([]int{at}, 20_000), at+n) // the bad offset is not in the first frame
		assert.ErrorIs(t, e.PutIndexed(ctx, to, long, pattern(1, len(long))), status.ErrOutOfRange)

		require.NoError(t, e.Fence(ctx))
		requirePattern(t, buf, 1)
		require.Equal(t, make([]uint64, n), e.mine)
	})
}
