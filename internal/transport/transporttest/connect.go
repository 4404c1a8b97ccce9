package transporttest

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func testDescribe(t *testing.T, tr transport.Transport) {
	require.NotEmpty(t, tr.Name())
	require.NotEmpty(t, tr.Devices())
	require.NotEqual(t, listen(t, tr).Address(), listen(t, tr).Address())
}

func testDialBadAddress(t *testing.T, tr transport.Transport) {
	good := listen(t, tr).Address()
	for _, address := range [][]byte{nil, {1}, good[:len(good)-1], append(good, 0xff), make([]byte, 1<<20)} {
		_, err := tr.Dial(t.Context(), address, func(net.Conn) error { return nil })
		require.ErrorIs(t, err, status.ErrInvalid)
	}
}

func testDialClosedListener(t *testing.T, tr transport.Transport) {
	l := listen(t, tr)
	require.NoError(t, l.Close())
	_, err := l.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
	_, err = tr.Dial(t.Context(), l.Address(), greet)
	require.ErrorIs(t, err, status.ErrPeerFailed)
}

func testDialGreetFails(t *testing.T, tr transport.Transport) {
	refusal := errors.New("wrong secret")
	var socket net.Conn
	_, err := tr.Dial(t.Context(), listen(t, tr).Address(), func(c net.Conn) error {
		socket = c
		return refusal
	})
	require.ErrorIs(t, err, refusal)
	require.ErrorIs(t, socket.Close(), net.ErrClosed)
}

func testDialCanceled(t *testing.T, tr transport.Transport) {
	address := listen(t, tr).Address()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := tr.Dial(ctx, address, func(c net.Conn) error {
		cancel()
		return greet(c) // nobody answers
	})
	require.ErrorIs(t, err, context.Canceled)
	_, err = tr.Dial(ctx, address, greet)
	require.ErrorIs(t, err, context.Canceled)
}

func testOpenOwnsSocket(t *testing.T, tr transport.Transport) {
	mine, other := net.Pipe()
	_, err := tr.Open(t.Context(), mine, true)
	require.ErrorIs(t, err, status.ErrInvalid)
	_, err = other.Write([]byte{1})
	require.Error(t, err)
}
