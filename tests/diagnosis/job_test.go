package diagnosis

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/launch/host"
	"github.com/oriel-hpc/oriel/internal/report"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/worker"
)

const partVariable = "DIAGNOSIS_PART"

func discard(context.Context, worker.ActiveMessage) {}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// play is a rank of three. Rank 0 holds the others up at each stage until it reads a byte.
func play(part string) {
	ctx := context.Background()
	stage := func() {
		if os.Getenv("ORIEL_RANK") == "0" {
			_, err := io.ReadFull(os.Stdin, make([]byte, 1))
			check(err)
		}
	}
	stage()
	c, err := comm.Init(ctx)
	check(err)
	if part == "abort" {
		if stage(); c.Rank() == 0 {
			c.Abort(errors.New("bad input"))
			os.Exit(1)
		}
		_, _ = comm.Recv(ctx, c, 0, 0, []byte{0})
		_ = c.Close(ctx)
		os.Exit(0)
	}
	w, err := rma.Allocate[int64](ctx, c, 1)
	check(err)
	check(c.Worker().Handle(1, discard)) // its receive is no wait of the program's
	if c.Rank() == 0 {
		check(w.Lock(ctx, 0, rma.LockExclusive))
	}
	check(c.Barrier(ctx))
	switch stage(); c.Rank() {
	case 0:
		check(w.Unlock(ctx, 0))
		check(comm.Send(ctx, c, 2, 0, []byte{1}))
	case 1:
		check(w.Lock(ctx, 0, rma.LockExclusive))
		check(w.Unlock(ctx, 0))
	case 2:
		_, err = comm.Recv(ctx, c, 0, 0, []byte{0})
		check(err)
	}
	check(w.Fence(ctx))
	stage()
	check(w.Fence(ctx))
	check(w.Free(ctx))
	check(c.Close(ctx))
	os.Exit(0)
}

// start returns a job, and a function that ends a stage once the ranks show what is expected.
func start(t *testing.T, config host.Config, part string) (*host.Job, func(pattern string)) {
	input, release, err := os.Pipe()
	require.NoError(t, err)
	config.N, config.Stdin, config.Stderr = 3, input, t.Output()
	config.Path, err = os.Executable()
	require.NoError(t, err)
	config.Env = func(int) []string {
		return []string{partVariable + "=" + part, "ORIEL_NET_DEVICES=lo", "GORACE=atexit_sleep_ms=0"}
	}
	job, err := host.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		job.Kill()
		job.Wait()
		assert.NoError(t, errors.Join(input.Close(), release.Close()))
	})
	return job, func(pattern string) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			ranks := job.Ask(time.Minute)
			var text bytes.Buffer
			require.NoError(t, report.Waiting(&text, ranks))
			assert.Regexp(t, pattern, text.String())
			for _, r := range ranks {
				for _, w := range r.Waiting {
					assert.Greater(t, w.Duration(), time.Millisecond)
				}
			}
		}, time.Minute, 5*time.Millisecond)
		_, err := release.Write([]byte{0})
		require.NoError(t, err)
	}
}

const beforeInit = `before Init or after Close: rank 0\n\n.*\n  rank 1 +init .*\n  rank 2 +init `

func TestStuckJobIsShownAndRecorded(t *testing.T) {
	t.Parallel()
	recorded := make([][]report.Wait, 3)
	began := report.Now()
	job, pass := start(t, host.Config{OnWaits: func(rank int, waits []report.Wait) {
		recorded[rank] = append(recorded[rank], waits...)
	}}, "stuck")
	pass(beforeInit)
	pass(`in no call that waits: rank 0\n\n.*\n  rank 1 +lock +rank 0 .*\n  rank 2 +receive +rank 0 .*\n$`)
	pass(`in no call that waits: rank 0\n\n.*\n  rank 1 +fence 2 +rank [02] .*\n  rank 2 +fence 2 +rank [01] .*\n$`)
	result := job.Wait()
	require.Zero(t, result.Code)

	for rank, what := range map[int]string{1: "lock", 2: "receive"} {
		i := slices.IndexFunc(recorded[rank], func(w report.Wait) bool { return w.What == what })
		require.GreaterOrEqual(t, i, 0, what)
		wait := recorded[rank][i]
		assert.Zero(t, wait.Peer)
		assert.IsIncreasing(t, []int64{began, wait.Start, wait.End, report.Now()})
		assert.Contains(t, result.Reports[rank].Waited, report.Total{What: what, Count: 1, Time: wait.Duration(), Longest: wait.Duration()})
		assert.True(t, slices.ContainsFunc(recorded[rank], func(w report.Wait) bool { return w.What == "fence" && w.Number == 2 }))
		assert.NotEmpty(t, result.Reports[rank].Traffic)
	}
}

func TestAbortedJobIsReported(t *testing.T) {
	t.Parallel()
	job, pass := start(t, host.Config{Report: true, KeepGoing: true}, "abort")
	pass(beforeInit)
	pass(`rank 1 +receive +rank 0 .*\n  rank 2 +receive +rank 0 `)
	reports := job.Wait().Reports
	require.Len(t, reports, 3)
	var text bytes.Buffer
	require.NoError(t, report.Summary(&text, reports))
	for rank, r := range reports {
		assert.Equal(t, report.Answered, r.State)
		assert.Regexp(t, fmt.Sprintf(`\n  %d +\S+ .?s +\d+%%`, rank), text.String())
	}
	assert.Regexp(t, `\n  receive +2 `, text.String())
}
