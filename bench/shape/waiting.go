//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

func idle(ctx context.Context, j job, table io.Writer) bool {
	// What earlier checks left to collect must not count as waiting.
	debug.FreeOSMemory()
	must(j.Barrier(ctx))
	start, before := time.Now(), cpuTime()
	if j.Rank() == target {
		time.Sleep(2 * time.Second)
	}
	must(j.Barrier(ctx))
	used := cpuTime() - before
	fmt.Fprintf(table, "waited ms\tCPU ms\t\n%.0f\t%.1f\t\n", milliseconds(time.Since(start)), milliseconds(used))
	return used < 40*time.Millisecond
}

// cpuTime counts every thread of the process.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

// The words of the window in busy.
const counter, finished = 0, 1

func busy(ctx context.Context, j job, table io.Writer) bool {
	w := need(rma.Allocate[int64](ctx, j.Comm, 2))
	ok := true
	fmt.Fprintln(table, "goroutines a P\tsamples\tmedian ms\t99th percentile ms\t")
	for _, each := range []int64{1, 2, 4, 8} {
		must(j.Barrier(ctx))
		if j.Rank() == target {
			computeUntil(&w.Local()[finished], each, int(each)*runtime.GOMAXPROCS(0))
			continue
		}
		times := sampleAtomics(ctx, w)
		need(w.FetchAndOp(ctx, target, finished, each, reduce.Replace))
		median := percentile(times, 50)
		fmt.Fprintf(table, "%d\t%d\t%.2f\t%.2f\t\n", each, len(times), median, percentile(times, 99))
		ok = ok && (each > 1 || median < 50)
	}
	must(w.Free(ctx))
	return ok
}

// computeUntil keeps n goroutines running, with no call to the library, until word holds v.
func computeUntil(word *int64, v int64, n int) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			for atomic.LoadInt64(word) != v {
			}
		})
	}
	wg.Wait()
}

// sampleAtomics gives the milliseconds of 200 fetch-and-adds, or of as many as
// fit in 5 s. The pauses let the target stop polling, and vary so that samples
// do not fall in step with its scheduler.
func sampleAtomics(ctx context.Context, w *rma.Window[int64]) (times []float64) {
	for begin := time.Now(); len(times) < 200 && time.Since(begin) < 5*time.Second; {
		time.Sleep(2*time.Millisecond + rand.N(10*time.Millisecond))
		start := time.Now()
		need(w.FetchAndOp(ctx, target, counter, 1, reduce.Sum))
		times = append(times, milliseconds(time.Since(start)))
	}
	return times
}
