package window

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// accesses returns, by name, each operation on the element at offset.
func accesses(ctx context.Context, w *rma.Window[uint64], target, offset int) map[string]func() error {
	return map[string]func() error{
		"put":        func() error { return w.Put(ctx, target, offset, []uint64{1}) },
		"get":        func() error { return w.Get(ctx, target, offset, []uint64{1}) },
		"accumulate": func() error { return w.Accumulate(ctx, target, offset, []uint64{1}, reduce.Sum) },
		"fetch":      func() error { _, err := w.FetchAndOp(ctx, target, offset, 1, reduce.Sum); return err },
		"swap":       func() error { _, err := w.CompareAndSwap(ctx, target, offset, 0, 1); return err },
	}
}

// calls returns, by name, each method that takes a target.
func calls(ctx context.Context, w *rma.Window[uint64], target int) map[string]func() error {
	all := accesses(ctx, w, target, 0)
	all["flush"] = func() error { return w.Flush(ctx, target) }
	all["lock"] = func() error { return w.Lock(ctx, target, rma.LockShared) }
	all["unlock"] = func() error { return w.Unlock(ctx, target) }
	return all
}

func TestRangesAreChecked(t *testing.T) {
	const n = 8
	eachWindow(t, 3, n, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for _, target := range []int{-1, c.Size(), math.MaxInt, math.MinInt} {
			assert.Equal(t, -1, w.Len(target))
			for name, call := range calls(ctx, w, target) {
				assert.ErrorIs(t, call(), status.ErrOutOfRange, "%s to rank %d", name, target)
			}
		}
		for target := range c.Size() {
			// In bytes, 1<<61 wraps to zero.
			for _, offset := range []int{-1, n, 1 << 61, math.MaxInt, math.MinInt} {
				for name, call := range accesses(ctx, w, target, offset) {
					assert.ErrorIs(t, call(), status.ErrOutOfRange, "%s at %d", name, offset)
				}
			}
			two := []uint64{1, 2}
			assert.ErrorIs(t, w.Put(ctx, target, n-1, two), status.ErrOutOfRange)
			assert.ErrorIs(t, w.Get(ctx, target, n-1, two), status.ErrOutOfRange)
			assert.ErrorIs(t, w.Accumulate(ctx, target, n-1, two, reduce.Sum), status.ErrOutOfRange)
			assert.Equal(t, []uint64{1, 2}, two)

			assert.NoError(t, w.Put(ctx, target, n, nil))
			assert.NoError(t, w.Get(ctx, target, n, nil))
			assert.NoError(t, w.Accumulate(ctx, target, n, nil, reduce.Sum))
			assert.ErrorIs(t, w.Put(ctx, target, n+1, nil), status.ErrOutOfRange)
		}
		require.NoError(t, w.Fence(ctx))
		require.Equal(t, make([]uint64, n), w.Local(), "a refused call writes nothing")
	})
}

func TestEmptyWindow(t *testing.T) {
	eachWindow(t, 3, 0, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		require.Empty(t, w.Local())
		require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
		require.NoError(t, w.Put(ctx, 0, 0, nil))
		for name, call := range accesses(ctx, w, 0, 0) {
			assert.ErrorIs(t, call(), status.ErrOutOfRange, name)
		}
		require.NoError(t, w.Unlock(ctx, 0))
		require.NoError(t, w.Fence(ctx))
	})
}

func TestBadArguments(t *testing.T) {
	eachWindow(t, 3, 1, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for target := range c.Size() {
			for _, op := range []reduce.Op{0, -1, reduce.NoOp + 1, reduce.Sum + 256} {
				assert.ErrorIs(t, w.Accumulate(ctx, target, 0, []uint64{1}, op), status.ErrInvalid, "op %d", op)
				_, err := w.FetchAndOp(ctx, target, 0, 1, op)
				assert.ErrorIs(t, err, status.ErrInvalid, "op %d", op)
			}
			assert.ErrorIs(t, w.Lock(ctx, target, 0), status.ErrInvalid)
			assert.ErrorIs(t, w.Lock(ctx, target, rma.LockShared+1), status.ErrInvalid)
			assert.ErrorIs(t, w.Unlock(ctx, target), status.ErrInvalid)
		}
		require.NoError(t, w.Fence(ctx))
		require.Zero(t, w.Local()[0])
	})
}

func TestBadWindows(t *testing.T) {
	jobtest.Run(t, 3, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		_, err := rma.Allocate[uint64](ctx, c, -1)
		assert.ErrorIs(t, err, status.ErrInvalid)
		_, err = rma.Allocate[uint64](ctx, c, 1<<61)
		assert.Error(t, err, "a size in bytes that wraps to zero")
		_, err = rma.Allocate[string](ctx, c, 1)
		assert.ErrorIs(t, err, status.ErrInvalid)
		_, err = rma.Create(ctx, c, make([]*int, 1))
		assert.ErrorIs(t, err, status.ErrInvalid)
		_, err = rma.Allocate[uint64](ctx, nil, 1)
		assert.ErrorIs(t, err, status.ErrInvalid)

		_, err = rma.Allocate[uint64](ctx, c, 1-c.Rank())
		assert.Error(t, err, "rank 2's mistake fails every rank")

		require.NoError(t, open[uint64](ctx, t, c, allocated, 1).Free(ctx))
	})
}

func TestStructsMoveButAreNotAtomic(t *testing.T) {
	type point struct {
		X, Y float32
		Tag  [3]byte
	}
	eachWindow(t, 3, 2, jobtest.Options{}, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[point]) {
		p := point{1, 2, [3]byte{3, 4, 5}}
		store(ctx, t, w, next(c), 1, p)
		assert.ErrorIs(t, w.Accumulate(ctx, next(c), 0, []point{p}, reduce.Sum), status.ErrInvalid)
		_, err := w.CompareAndSwap(ctx, next(c), 0, point{}, p)
		assert.ErrorIs(t, err, status.ErrInvalid)
		require.NoError(t, w.Fence(ctx))
		require.Equal(t, []point{{}, p}, w.Local())
	})
}
