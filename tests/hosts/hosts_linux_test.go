// Package hosts tests jobs on hosts that withhold something: memory,
// descriptors, rights, a shared namespace or peace from signals.
package hosts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/internal/launch/host"
	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// dirVariable makes the test binary a rank, and names the folder of its job's notes.
const dirVariable = "HOSTS_TEST_DIR"

// patience is how long a job may take before it counts as hung.
const patience = 60 * time.Second

// A rank is one process of a job. Unlike one of jobtest's, it may be started
// through a wrapper, and calls Init itself.
type rank struct {
	*testing.T
	ctx      context.Context
	id, size int
	dir      string
}

// run runs f on n processes, each of which runs the test up to this call.
// Wrappers, which may be nil, gives each one's words before the program.
func run(t *testing.T, n int, wrappers func() [][]string, f func(r *rank)) {
	t.Helper()
	if dir := os.Getenv(dirVariable); dir != "" {
		id, err := strconv.Atoi(os.Getenv("ORIEL_RANK"))
		require.NoError(t, err)
		r := &rank{T: t, ctx: t.Context(), id: id, size: n, dir: dir}
		f(r)
		r.signal("finished", id)
		return
	}
	t.Parallel()
	prefixes := make([][]string, n)
	if wrappers != nil {
		prefixes = wrappers()
	}
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	var output bytes.Buffer
	job, err := host.Start(host.Config{
		N: n, Path: "sh", Args: append([]string{"-c", `eval "exec $WRAPPER \"\$@\""`, "sh", self}, only(t)...),
		Env: func(id int) []string {
			return []string{
				dirVariable + "=" + dir, "WRAPPER=" + quote(prefixes[id]),
				"GORACE=" + os.Getenv("GORACE") + " atexit_sleep_ms=0", // or each exit takes a second
			}
		},
		Stdout: &output, Stderr: &output,
		KeepGoing: true, // some jobs are meant to abort
	})
	require.NoError(t, err)
	defer time.AfterFunc(patience, func() { job.Signal(syscall.SIGQUIT) }).Stop()
	result := job.Wait()
	fmt.Fprint(t.Output(), &output)
	require.Equal(t, n, len(regexp.MustCompile(`(?m)^PASS$`).FindAll(output.Bytes(), -1)), "ranks that passed, of %q", result.Ranks)
	for id := range n {
		require.FileExists(t, filepath.Join(dir, noteName("finished", id)))
	}
}

// only returns the flags that make the test binary run t alone.
func only(t *testing.T) []string {
	return []string{
		"-test.run=^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$",
		"-test.short=" + strconv.FormatBool(testing.Short()),
		"-test.v=" + strconv.FormatBool(testing.Verbose()),
	}
}

func quote(words []string) (line string) {
	for _, word := range words {
		line += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return line
}

// must skips the test if the host lacks what it needs.
func must(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, status.ErrUnavailable) {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// usable returns a wrapper if this user may run it, and otherwise skips the test.
func usable(t *testing.T, wrapper ...string) []string {
	t.Helper()
	if output, err := exec.Command(wrapper[0], append(wrapper[1:], "true")...).CombinedOutput(); err != nil {
		must(t, fmt.Errorf("%w: %s: %w: %s", status.ErrUnavailable, wrapper[0], err, bytes.TrimSpace(output)))
	}
	return wrapper
}

// eachTransport runs f in a subtest for shm and one for tcp.
func eachTransport(t *testing.T, f func(*testing.T, jobtest.Transport)) {
	t.Parallel()
	for _, tr := range []jobtest.Transport{jobtest.SHM, jobtest.TCP} {
		t.Run(string(tr), func(t *testing.T) { f(t, tr) })
	}
}

func (r *rank) init(opts ...ucp.Option) *comm.Comm {
	r.Helper()
	c, err := comm.Init(r.ctx, opts...)
	require.NoError(r, err)
	return c
}

// requireBlames checks that err names a rank and says each of some things.
func (r *rank) requireBlames(err error, culprit int, texts ...string) {
	r.Helper()
	var named *status.Error
	require.ErrorAs(r, err, &named)
	require.Equal(r, culprit, named.Rank, "the rank in: %v", err)
	for _, text := range append(texts, fmt.Sprint("rank ", culprit)) {
		require.ErrorContains(r, err, text)
	}
}

func noteName(event string, round int) string { return fmt.Sprint(event, "-", round) }

// signal tells the other ranks of an event, without the library or a descriptor.
func (r *rank) signal(event string, round int) {
	require.NoError(r, syscall.Mknod(filepath.Join(r.dir, noteName(event, round)), syscall.S_IFREG|0o600, 0))
}

// await sleeps until some rank has signaled the event.
func (r *rank) await(event string, round int) {
	r.until(func() bool {
		_, err := os.Stat(filepath.Join(r.dir, noteName(event, round)))
		return err == nil
	})
}

// meet is a barrier that needs no connection.
func (r *rank) meet(event string, round int) {
	r.signal(noteName(event, round), r.id)
	for id := range r.size {
		r.await(noteName(event, round), id)
	}
}

func (r *rank) until(done func() bool) {
	r.Helper()
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		require.Less(r, time.Since(start), patience/2, "rank %d waited in vain", r.id)
	}
}

// post leaves some bytes for another rank to collect.
func (r *rank) post(name string, data []byte) {
	require.NoError(r, os.WriteFile(filepath.Join(r.dir, name), data, 0o600))
	r.signal(name, 0)
}

func (r *rank) collect(name string) []byte {
	r.await(name, 0)
	data, err := os.ReadFile(filepath.Join(r.dir, name))
	require.NoError(r, err)
	return data
}
