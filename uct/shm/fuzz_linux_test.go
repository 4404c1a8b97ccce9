package shm

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// FuzzCrossKey has this process as the peer, so it reads no memory but its own.
func FuzzCrossKey(f *testing.F) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(f, err)
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	c := &conn{crossMemory: true}
	c.fd = fds[0]
	exposure, err := c.Expose(make([]byte, 8), transport.Rights{})
	require.NoError(f, err)
	good := exposure.Key()
	f.Add(good)
	f.Add(good[1:])
	f.Add(make([]byte, len(good)))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		memory, err := c.Reach(encoded, 8)
		if len(encoded) < binary.Size(crossKey{}) {
			require.ErrorIs(t, err, status.ErrInvalid)
		} else {
			require.True(t, memory != nil || errors.Is(err, status.ErrUnavailable), "%v", err)
		}
	})
}
