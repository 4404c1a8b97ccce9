// Package socket holds what transports do alike with the socket that each of
// their connections starts as.
package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// Converse runs talk, which blocks on c, and interrupts it if ctx ends. If it
// fails, Converse closes c.
func Converse(ctx context.Context, c net.Conn, talk func(net.Conn) error) error {
	// Deadlines cannot fail on an open socket, and talk reports a closed one.
	_ = c.SetDeadline(time.Time{})
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	err := talk(c)
	if !stop() {
		if err == nil || errors.Is(err, net.ErrClosed) {
			err = ctx.Err()
		} else if !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
	if err != nil {
		_ = c.Close()
	}
	return err
}

// Accept is l.Accept, with an error that names the limit if descriptors ran out.
func Accept(l net.Listener) (net.Conn, error) {
	c, err := l.Accept()
	if err != nil && !errors.Is(err, net.ErrClosed) {
		err = Failure(status.ErrUnavailable, err)
	}
	return c, err
}

// Detach takes a socket out of Go's poller. It closes c, and returns a
// non-blocking, close-on-exec descriptor of the same socket.
func Detach(c interface {
	net.Conn
	syscall.Conn
},
) (fd int, err error) {
	defer func() { _ = c.Close() }() // the copy keeps the socket open
	raw, err := c.SyscallConn()
	if err != nil {
		return -1, Failure(status.ErrClosed, err)
	}
	if closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 3) }); closed != nil {
		return -1, Failure(status.ErrClosed, closed)
	}
	if err != nil {
		return -1, Failure(status.ErrLimit, fmt.Errorf("copy socket: %w", err))
	}
	return fd, nil
}

// Failure wraps a system's error in the sentinel kind or, if descriptors ran
// out, in [status.ErrLimit] with the limit's name.
func Failure(kind, err error) error {
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ETOOMANYREFS) {
		return fmt.Errorf("%w: %w: raise `ulimit -n`", status.ErrLimit, err)
	}
	return fmt.Errorf("%w: %w", kind, err)
}
