package host

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, config Config, script string) *Job {
	config.Path, config.Args = "sh", []string{"-c", script}
	job, err := Start(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		job.Kill()
		job.Wait()
	})
	return job
}

func TestEnvironmentInputAndPids(t *testing.T) {
	var out bytes.Buffer
	job := start(t, Config{
		N:      2,
		Env:    func(rank int) []string { return []string{"TEN=" + strconv.Itoa(10*rank)} },
		Stdin:  strings.NewReader("input"),
		Stdout: &out,
	}, `echo "$$ $TEN $(cat)"`)
	assert.Equal(t, Result{Ranks: make([]Status, 2), Culprit: -1}, job.Wait())
	assert.ElementsMatch(t, []string{strconv.Itoa(job.Pid(0)) + " 0 input", strconv.Itoa(job.Pid(1)) + " 10 ", ""},
		strings.Split(out.String(), "\n"))
}

func TestBlockedInputDoesNotHoldTheJob(t *testing.T) {
	r, w := io.Pipe()
	assert.Zero(t, start(t, Config{N: 1, Stdin: r}, "true").Wait().Code)
	assert.NoError(t, w.Close())
}

func TestStatusOfEachRank(t *testing.T) {
	job := start(t, Config{N: 2, Grace: 50 * time.Millisecond}, "exec sleep 60")
	job.SignalRank(1, syscall.SIGKILL)
	assert.Equal(t, Result{
		Ranks:   []Status{{Code: 143, Signal: syscall.SIGTERM, Stopped: true}, {Code: 137, Signal: syscall.SIGKILL}},
		Culprit: 1,
		Code:    137,
	}, job.Wait())
}

func TestStartRefuses(t *testing.T) {
	garbage := filepath.Join(t.TempDir(), "garbage")
	require.NoError(t, os.WriteFile(garbage, []byte{0, 1}, 0o700))
	for want, configs := range map[error][]Config{
		status.ErrInvalid: {{N: 0, Path: "true"}, {N: 1, Path: garbage + "s"}, {N: 2, Path: garbage}},
		status.ErrLimit:   {{N: MaxRanks + 1, Path: "true"}},
	} {
		for _, config := range configs {
			_, err := Start(config)
			assert.ErrorIs(t, err, want)
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestLostOutputFailsTheJob(t *testing.T) {
	var log bytes.Buffer
	full := writerFunc(func([]byte) (int, error) { return 0, syscall.ENOSPC })
	assert.Equal(t, 1, start(t, Config{N: 2, Stdout: full, Stderr: &log}, "echo x").Wait().Code)
	assert.Contains(t, log.String(), "output was lost: no space left")
}

func TestLongLineIsBoundedAndUnchanged(t *testing.T) {
	total, largest := 0, 0
	count := writerFunc(func(p []byte) (int, error) {
		total, largest = total+len(p), max(largest, len(p))
		return len(p), nil
	})
	start(t, Config{N: 1, Stdout: count}, "head -c 8000000 /dev/zero").Wait()
	assert.Equal(t, 8000000, total)
	assert.Less(t, largest, 2*MaxLine)
}

func TestDeadlineKeepsWhatThePipeHolds(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	_, err = w.WriteString("last\nwords")
	require.NoError(t, err)
	require.NoError(t, r.SetReadDeadline(time.Now()))
	var out bytes.Buffer
	s, _ := newSinks(&out, nil)
	s.forward(r)
	assert.Equal(t, "last\nwords", out.String())
	assert.NoError(t, w.Close())
}

func TestCulprit(t *testing.T) {
	exit, crash := Status{Code: 1}, Status{Code: 137, Signal: syscall.SIGKILL}
	stopped := Status{Code: 137, Signal: syscall.SIGKILL, Stopped: true}
	for name, c := range map[string]struct {
		second Status
		after  time.Duration
		want   int
	}{
		"the earlier exit":             {exit, time.Millisecond, 1},
		"a crash that was seen late":   {crash, time.Millisecond, 0},
		"not a crash long after":       {crash, time.Second, 1},
		"not one the launcher stopped": {stopped, time.Millisecond, 1},
	} {
		now := time.Now()
		ranks := []*rank{{id: 0, status: c.second, troubled: now.Add(c.after)}, {id: 1, status: exit, troubled: now}}
		assert.Equal(t, c.want, culprit(ranks, false).id, name)
	}
}
