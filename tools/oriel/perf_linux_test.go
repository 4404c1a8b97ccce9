package main

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestPerfKeepsToItsCPUs(t *testing.T) {
	t.Parallel()
	var mine, its unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &mine))
	cpu := 0
	for !mine.IsSet(cpu) {
		cpu++
	}
	server, host, port := perfServer(t, fmt.Sprint("-c ", cpu))
	require.NoError(t, unix.SchedGetaffinity(server.Process.Pid, &its))
	assert.True(t, its.IsSet(cpu) && its.Count() == 1, "%v", its)
	// Two sides that poll must take turns on one CPU.
	assert.Len(t, perfResults(t, fmt.Sprintf("%s -p %s -c %d -t ucp_put_lat,ucp_am_lat -n 3", host, port, cpu)), 2)
	require.NoError(t, server.Wait())
}

func TestPerfShowsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer master.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	cmd := perfCommand(t, "-t tag_lat -n 3 --format plain", "TERM=xterm")
	cmd.Stderr = terminal
	out, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, terminal.Close())
	assert.Regexp(t, `^tag_lat/8 [0-9.]+\n$`, string(out))
	shown, _ := io.ReadAll(master) // ends with EIO
	assert.Regexp(t, `\[1/1\] tag_lat/8.*\r\x1b\[K$`, string(shown))
}
