package hosts

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
)

// meanwhile calls f again and again on another goroutine, until stop is called.
func meanwhile(f func()) (stop func()) {
	var (
		stopped atomic.Bool
		running sync.WaitGroup
	)
	running.Go(func() {
		for !stopped.Load() {
			f()
		}
	})
	return func() { stopped.Store(true); running.Wait() }
}

// storm signals every thread of this process, since a signal to the process
// would spare those that sleep. Weather returns once many more have been handled.
func (r *rank) storm() (weather, stop func()) {
	require.NoError(r, pprof.StartCPUProfile(io.Discard))
	handled := make(chan os.Signal, 1)
	signal.Notify(handled, unix.SIGUSR1)
	signals := []unix.Signal{unix.SIGPROF, unix.SIGURG, unix.SIGUSR1}
	gusts := 0
	calm := meanwhile(func() {
		threads, err := os.ReadDir("/proc/self/task")
		assert.NoError(r, err)
		for range 10 {
			gusts++
			for _, thread := range threads {
				id, _ := strconv.Atoi(thread.Name())
				_ = unix.Tgkill(os.Getpid(), id, signals[gusts%len(signals)]) // the thread may have ended
			}
			_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(100 * time.Microsecond)}, nil) // a signal may cut it short
		}
	})
	weather = func() {
		for range 10 {
			<-handled
		}
	}
	return weather, func() { calm(); pprof.StopCPUProfile() }
}

func TestStormOfSignals(t *testing.T) {
	eachTransport(t, func(t *testing.T, tr jobtest.Transport) {
		run(t, 2, nil, func(r *rank) {
			weather, stop := r.storm()
			defer stop()
			weather()
			c := r.Init(append(tr.Options(r.ID), ucp.WithSetting("SPIN_TIME", "0"))...)
			for round := range jobtest.Short(2, 4) {
				r.Work(c, string(tr), round)
				r.keepWaiting(c, round%r.Size, weather)
			}
			require.NoError(r, c.Close(r.Ctx))
		})
	})
}

// keepWaiting has the other rank sleep in a barrier, for a lock and for a message while one dawdles.
func (r *rank) keepWaiting(c *comm.Comm, dawdler int, dawdle func()) {
	w, err := rma.Allocate[int](r.Ctx, c, 1)
	require.NoError(r, err)
	got := make([]int, 1)
	if r.ID == dawdler {
		require.NoError(r, w.Lock(r.Ctx, 0, rma.LockExclusive))
		dawdle()
		require.NoError(r, c.Barrier(r.Ctx))
		dawdle()
		require.NoError(r, w.Put(r.Ctx, 0, 0, []int{7}))
		require.NoError(r, w.Unlock(r.Ctx, 0))
		dawdle()
		require.NoError(r, comm.Send(r.Ctx, c, r.Next(), 0, []int{8}))
	} else {
		require.NoError(r, c.Barrier(r.Ctx))
		require.NoError(r, w.Lock(r.Ctx, 0, rma.LockExclusive))
		require.NoError(r, w.Get(r.Ctx, 0, 0, got))
		require.Equal(r, 7, got[0], "what the last holder of the lock left")
		require.NoError(r, w.Unlock(r.Ctx, 0))
		_, err = comm.Recv(r.Ctx, c, dawdler, 0, got)
		require.NoError(r, err)
		require.Equal(r, 8, got[0])
	}
	require.NoError(r, w.Free(r.Ctx))
}

// inherited lists what a child has open, beside its standard streams and the folder that it reads.
func inherited(t *testing.T) string {
	output, err := exec.Command("find", "/proc/self/fd/", "-mindepth", "1",
		"!", "-name", "[012]", "!", "-lname", "/proc/*", "!", "-xtype", "d", "-printf", "%l ").CombinedOutput()
	assert.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

func TestChildrenInheritNoDescriptor(t *testing.T) {
	run(t, 3, func() [][]string {
		// Whatever started the tests may have left descriptors open.
		wrapper := []string{"env", "FOREIGN=" + inherited(t)}
		return [][]string{wrapper, wrapper, wrapper}
	}, func(r *rank) {
		foreign := strings.Fields(os.Getenv("FOREIGN"))
		check := func() { assert.Subset(r, foreign, strings.Fields(inherited(r.T))) }
		check()
		// Some descriptors are open only for a moment.
		stop := meanwhile(check)
		defer stop()
		c := r.Init(append(jobtest.Mix.Options(r.ID), ucp.WithSetting("SECRET", "for this test"))...)
		_, err := c.Worker().Listen(r.Ctx, "127.0.0.1:0")
		require.NoError(r, err)
		w := r.Allocate(c)
		r.Transfer(w, 0)
		stop()
		check()
		require.NoError(r, w.Free(r.Ctx))
		require.NoError(r, c.Close(r.Ctx))
	})
}
