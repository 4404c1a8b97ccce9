package window

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// bump adds to one of rank 0's words, and returns what it held before.
func bump(ctx context.Context, t *jobtest.T, w *rma.Window[uint64], offset int, by uint64) uint64 {
	old, err := w.FetchAndOp(ctx, 0, offset, by, reduce.Sum)
	require.NoError(t, err)
	return old
}

func TestWriterGetsPastSixReaders(t *testing.T) { pushThrough(t, rma.LockExclusive, rma.LockShared) }
func TestReaderGetsPastSixWriters(t *testing.T) { pushThrough(t, rma.LockShared, rma.LockExclusive) }

// pushThrough has each rank in turn take a lock that a crowd of six keeps busy.
func pushThrough(t *testing.T, lone, crowd rma.LockKind) {
	const ranks, each = 3, 2
	turns := uint64(scaled(1, 10))
	const asked, entered, present, finished = 0, 1, 2, 3 // counts in rank 0's window
	// A member of the crowd stays until another is there to take over, so the
	// lock is never idle. A fair lock holds new readers back, and so the stay
	// needs a limit.
	const patience = 3 * time.Millisecond
	relief := asked
	if crowd == rma.LockShared {
		relief = entered
	}
	eachPathWindow(t, ranks, 4, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		read := func(offset int) uint64 { return bump(ctx, t, w, offset, 0) }
		crowded := t.Go(func() {
			t.Concurrently(each, func(int) {
				for read(finished) < ranks*turns {
					bump(ctx, t, w, asked, 1)
					require.NoError(t, w.Lock(ctx, 0, crowd))
					bump(ctx, t, w, present, 1)
					mine := bump(ctx, t, w, entered, 1) + 1
					for end := time.Now().Add(patience); read(relief) <= mine && time.Now().Before(end); {
						runtime.Gosched()
					}
					bump(ctx, t, w, present, ^uint64(0))
					require.NoError(t, w.Unlock(ctx, 0))
				}
			})
		})
		for turn := uint64(c.Rank()); turn < ranks*turns; turn += ranks {
			for read(finished) < turn {
				runtime.Gosched()
			}
			for since := read(entered); read(entered) < since+2*ranks*each; { // the crowd is back
				runtime.Gosched()
			}
			require.NoError(t, w.Lock(ctx, 0, lone))
			require.Zero(t, read(present))
			require.NoError(t, w.Unlock(ctx, 0))
			bump(ctx, t, w, finished, 1)
		}
		crowded()
	})
}

// A try that is refused beside a mere reader shows that the writer has queued.
func TestReadersQueueBehindAWaitingWriter(t *testing.T) {
	eachPathWindow(t, 3, 1, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		for writer := range c.Size() {
			if next(c) == writer {
				require.NoError(t, w.Lock(ctx, 0, rma.LockShared))
			}
			require.NoError(t, c.Barrier(ctx))
			late := fmt.Sprint("a reader waits behind ", writer)
			switch writer {
			case c.Rank():
				require.NoError(t, w.Lock(ctx, 0, rma.LockExclusive))
				store(ctx, t, w, 0, 0, word(writer, 0))
			case previous(c):
				for couldLock(ctx, t, w, 0, rma.LockShared) {
					runtime.Gosched()
				}
				require.ErrorIs(t, briefly(ctx, w.LockAll), context.DeadlineExceeded)
				t.Signal(late)
				require.NoError(t, w.Lock(ctx, 0, rma.LockShared))
				require.Equal(t, word(writer, 0), load(ctx, t, w, 0, 0))
			default:
				t.Await(late)
			}
			require.NoError(t, w.Unlock(ctx, 0))
			require.NoError(t, c.Barrier(ctx))
		}
	})
}

// Each target has a balance. Holders move amounts between those that they hold
// exclusively, so whoever holds every lock must find a total of zero.
func TestAscendingLocksNeverDeadlock(t *testing.T) {
	const ranks, goroutines = 4, 3
	rounds := scaled(jobtest.Short(5, 25), 1000)
	eachPathWindow(t, ranks, 1, func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[int64]) {
		audit := func() {
			require.NoError(t, w.LockAll(ctx))
			var total int64
			for target := range ranks {
				total += load(ctx, t, w, target, 0)
			}
			require.Zero(t, total)
			require.NoError(t, w.UnlockAll(ctx))
		}
		t.Concurrently(goroutines, func(g int) {
			random := rand.New(rand.NewPCG(uint64(c.Rank()), uint64(g)))
			for range rounds {
				if random.IntN(4) == 0 {
					audit()
					continue
				}
				held := random.Perm(ranks)[:2+random.IntN(ranks-1)]
				from, to := held[0], held[1]
				for _, target := range slices.Sorted(slices.Values(held)) {
					how := rma.LockShared
					if target == from || target == to {
						how = rma.LockExclusive
					}
					require.NoError(t, w.Lock(ctx, target, how))
					skew(random)
				}
				amount := 1 + random.Int64N(1000)
				store(ctx, t, w, from, 0, load(ctx, t, w, from, 0)-amount)
				store(ctx, t, w, to, 0, load(ctx, t, w, to, 0)+amount)
				for _, target := range held {
					require.NoError(t, w.Unlock(ctx, target))
				}
			}
		})
		require.NoError(t, c.Barrier(ctx))
		audit()
	})
}
