package rdma

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

// tests/guest/run also runs the tests named TestGoroutines... under the race detector.

// The target learns of the flush outside the library and looks with plain loads,
// so nothing else can have pushed the put along.
func TestGoroutinesOnePutsAndAnotherFlushes(t *testing.T) {
	const n = 1 << 12
	options := across(jobtest.RDMA)
	options.Levels = []threadmode.Level{threadmode.LevelFunneled, threadmode.LevelSerialized, threadmode.LevelMultiple}
	options.Settings = map[string]string{"THREAD_CHECK": "y"}
	jobtest.Run(t, 2, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		peer, round := 1-c.Rank(), 0
		eachWindow(ctx, t, c, n, func(w *rma.Window[uint64]) {
			round++
			t.Go(func() {
				runtime.LockOSThread() // the thread ends with the goroutine, so the flush is on another
				src := pattern[uint64](c.Rank(), n)
				require.NoError(t, w.Put(ctx, peer, 0, src[:n-1]))
				require.NoError(t, w.Put(ctx, peer, n-1, src[n-1:]))
				clear(src)
			})()
			t.Go(func() { require.NoError(t, w.Flush(ctx, peer)) })()
			t.Signal(fmt.Sprint("flushed ", round, c.Rank()))

			t.Await(fmt.Sprint("flushed ", round, peer))
			same(t, pattern[uint64](peer, n), w.Local())
		})
	})
}

func TestGoroutinesMixPutsAtomicsAndLocks(t *testing.T) {
	const ranks, goroutines, each = 3, 8, 40
	const added, locked, slots = 0, 1, 2
	rounds := ranks * jobtest.Short(1, 20)
	jobtest.Run(t, ranks, across(jobtest.RDMA), func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		mix := func(w *rma.Window[uint64]) {
			t.Concurrently(goroutines, func(g int) {
				me, got := c.Rank()*goroutines+g, make([]uint64, each)
				for round := range rounds {
					target, src := (g+round)%ranks, pattern[uint64](me*rounds+round, each)
					require.NoError(t, w.Put(ctx, target, slots+me*each, src))
					require.NoError(t, w.Accumulate(ctx, target, added, []uint64{1}, reduce.Sum))
					require.NoError(t, w.Flush(ctx, target))
					require.NoError(t, w.Get(ctx, target, slots+me*each, got))
					same(t, src, got)

					require.NoError(t, w.Lock(ctx, target, rma.LockExclusive))
					require.NoError(t, w.Get(ctx, target, locked, got[:1]))
					require.NoError(t, w.Put(ctx, target, locked, []uint64{got[0] + 1}))
					require.NoError(t, w.Unlock(ctx, target))
				}
			})
			require.NoError(t, w.Fence(ctx))
			total := uint64(goroutines * rounds)
			require.Equal(t, []uint64{total, total}, w.Local()[:slots])
		}
		eachWindow(ctx, t, c, slots+ranks*goroutines*each, mix)
		eachWindow(ctx, t, c, slots+ranks*goroutines*each, mix, rma.WithDeviceAtomics())
	})
}
