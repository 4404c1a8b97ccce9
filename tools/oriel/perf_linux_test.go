package main

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func firstCPU(t *testing.T) (cpu int) {
	var allowed unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}

// ownNetwork moves the test, and what it starts, to a network that has only loopback.
func ownNetwork(t *testing.T, setup string) {
	runtime.LockOSThread() // for good: the thread ends with the test, and the namespace with it
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skip(status.ErrUnavailable, "no network namespace:", err)
	}
	out, err := exec.Command("sh", "-c", "ip link set lo up && "+setup).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestPerfServerWithASecret(t *testing.T) {
	t.Parallel()
	const address, secret = "192.0.2.1", "ORIEL_SECRET=known to both sides"
	ownNetwork(t, "ip address add "+address+" dev lo")
	server, host, port := perfServer(t, "", secret, "ORIEL_TLS=tcp")
	assert.True(t, net.ParseIP(host).IsUnspecified(), host)

	args := " -t tag_lat,ucp_put_bw -n 2 -p " + port
	for target, setting := range map[string]string{address: "ORIEL_SECRET=another secret than that", "127.0.0.1": "ORIEL_SECRET="} {
		got := outcomeOf(t, perfCommand(t, target+args, setting))
		assert.Equal(t, 1, got.code, setting)
		assert.Contains(t, got.stderr, "secret")
	}
	results := perfResults(t, address+args, secret)
	require.Len(t, results, 2)
	assert.Equal(t, "tcp", results[0].Transport)
	require.NoError(t, server.Wait())
}

func TestPerfKeepsToItsCPUs(t *testing.T) {
	t.Parallel()
	var its unix.CPUSet
	cpu := firstCPU(t)
	server, host, port := perfServer(t, fmt.Sprint("-c ", cpu))
	require.NoError(t, unix.SchedGetaffinity(server.Process.Pid, &its))
	assert.True(t, its.IsSet(cpu) && its.Count() == 1, "%v", its)
	// Two sides that poll must take turns on one CPU.
	assert.Len(t, perfResults(t, fmt.Sprintf("%s -p %s -c %d -t ucp_put_lat,ucp_am_lat -n 3", host, port, cpu)), 2)
	require.NoError(t, server.Wait())
}

func TestPerfShowsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	master, terminal := openTerminal(t)
	cmd := perfCommand(t, "-t tag_lat -n 3 --format plain", "TERM=xterm")
	cmd.Stderr = terminal
	out, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, terminal.Close())
	assert.Regexp(t, `^tag_lat/8 [0-9.]+\n$`, string(out))
	shown, _ := io.ReadAll(master) // ends with EIO
	assert.Regexp(t, `\[1/1\] tag_lat/8.*\r\x1b\[K$`, string(shown))
}
