package rdma

import (
	"bytes"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/transport/transporttest"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// rerunUnprivileged runs the test as an ordinary user if this is root, whom the
// lock limit does not bind, and reports whether it has.
func rerunUnprivileged(t *testing.T) bool {
	const nobody = 65534
	if library(t); os.Geteuid() != 0 {
		return false
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS")
	return true
}

func limitLocked(t *testing.T, bytes uint64) {
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &old))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: old.Max}))
	t.Cleanup(func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &old)) })
}

func TestLockLimitAtStart(t *testing.T) {
	if rerunUnprivileged(t) {
		return
	}
	limitLocked(t, 64<<10)
	_, err := New(load(t))
	require.ErrorIs(t, err, status.ErrLimit)
	require.NotErrorIs(t, err, status.ErrUnavailable)
	require.ErrorContains(t, err, "64 KiB")
	require.ErrorContains(t, err, "ulimit -l")

	limitLocked(t, 4<<20)
	transporttest.Pair(t, transporttest.New(t, checked))
}

func TestLockLimitLater(t *testing.T) {
	if rerunUnprivileged(t) {
		return
	}
	var log bytes.Buffer
	tr := transporttest.New(t, func(settings *config.Settings) (transport.Transport, error) {
		settings.Log = slog.New(slog.NewTextHandler(&log, nil))
		return checked(settings)
	})
	other := transporttest.New(t, checked)
	a, b := transporttest.Pair(t, tr)
	mem := make([]byte, 2*minPin)
	m := transporttest.Reach(t, a, b, mem, transport.Rights{})
	limitLocked(t, 64<<10)

	_, err := b.(*conn).Expose(make([]byte, 8), transport.Rights{})
	require.ErrorIs(t, err, status.ErrLimit)
	m.RoundTrip(t, mem, 0, bytes.Repeat([]byte{1}, len(mem)), make([]byte, len(mem)))
	require.Positive(t, a.(*conn).pinLull)

	tr.(*medium).receives.unreserved = 0
	for range 2 {
		_, errs := join(t, tr, other)
		require.ErrorIs(t, errs[0], status.ErrLimit)
		require.ErrorContains(t, errs[1], "ulimit -l")
	}
	require.Equal(t, 1, strings.Count(log.String(), "level=WARN"))
}
