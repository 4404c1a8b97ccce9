package window

import (
	"context"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// Each buffer is declared inside the measured function, so one that escapes counts.
func TestMappedOperationsAllocateNothing(t *testing.T) {
	options := jobtest.Options{Transports: []jobtest.Transport{jobtest.SHM, jobtest.Mix}}
	jobtest.Run(t, 3, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w := open[uint64](ctx, t, c, allocated, 512)
		for target := 0; c.Rank() == 0 && target < 2; target++ {
			for name, call := range map[string]func() error{
				"put":         func() error { var b [1]uint64; return w.Put(ctx, target, 0, b[:]) },
				"put 4 KiB":   func() error { var b [512]uint64; return w.Put(ctx, target, 0, b[:]) },
				"get":         func() error { var b [1]uint64; return w.Get(ctx, target, 0, b[:]) },
				"get 4 KiB":   func() error { var b [512]uint64; return w.Get(ctx, target, 0, b[:]) },
				"accumulate":  func() error { var b [1]uint64; return w.Accumulate(ctx, target, 0, b[:], reduce.Sum) },
				"flush":       func() error { return w.Flush(ctx, target) },
				"fetch, add":  func() error { _, err := w.FetchAndOp(ctx, target, 0, 1, reduce.Sum); return err },
				"fetch, max":  func() error { _, err := w.FetchAndOp(ctx, target, 0, 1, reduce.Max); return err },
				"fetch alone": func() error { _, err := w.FetchAndOp(ctx, target, 0, 0, reduce.NoOp); return err },
				"swap":        func() error { _, err := w.CompareAndSwap(ctx, target, 1, 0, 0); return err },
				"failed swap": func() error { _, err := w.CompareAndSwap(ctx, target, 1, 1, 2); return err },
			} {
				allocs := testing.AllocsPerRun(jobtest.Short(100, 1000), func() {
					if err := call(); err != nil {
						require.NoError(t, err, name)
					}
				})
				assert.Zero(t, allocs, "%s to rank %d", name, target)
			}
		}
		// Allocations are counted for the whole process, so the others keep still.
		require.NoError(t, c.Barrier(ctx))
		require.NoError(t, w.Free(ctx))
	})
}

const stackWords = 8192

func TestGetIntoAStackThatShrinks(t *testing.T) {
	wantMoves := jobtest.Short(2, 10)
	options := jobtest.Options{Transports: []jobtest.Transport{jobtest.TCP}}
	jobtest.Run(t, 2, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w := open[uint64](ctx, t, c, allocated, stackWords)
		fill(w.Local(), 1)
		require.NoError(t, w.Fence(ctx))
		if c.Rank() == 0 {
			collecting, stop := context.WithCancel(ctx)
			defer stop()
			t.Go(func() {
				for collecting.Err() == nil {
					runtime.GC()
				}
			})
			for _, n := range []int{1, 512, stackWords} {
				for moves := 0; moves < wantMoves; {
					require.NoError(t, ctx.Err(), "the array never moved: has it escaped to the heap?")
					growStack(16)
					if getOnStack(ctx, t, w, n) {
						moves++
					}
				}
			}
		}
		require.NoError(t, w.Free(ctx))
	})
}

// growStack leaves the goroutine with a stack that collections will shrink.
//
//go:noinline
func growStack(depth int) byte {
	var frame [64 << 10]byte
	if depth > 0 {
		frame[depth] = growStack(depth - 1)
	}
	return frame[depth/2]
}

// getOnStack gets n words into an array, and reports whether it moved meanwhile.
//
//go:noinline
func getOnStack(ctx context.Context, t *jobtest.T, w *rma.Window[uint64], n int) (moved bool) {
	var array [stackWords]uint64
	before := address(&array[0])
	err := w.Get(ctx, 1, 0, array[:n])
	moved = address(&array[0]) != before
	require.NoError(t, err)
	requirePattern(t, array[:n], 1)
	return moved
}

// address gives a number to compare, which never becomes a pointer again.
//
//go:noinline
func address(p *uint64) uintptr { return uintptr(unsafe.Pointer(p)) }
