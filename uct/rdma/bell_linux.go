package rdma

import (
	"errors"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/transport/socket"
)

// A bell is a connection's descriptor: an epoll that is readable when the
// completion channel or the socket is, or when it has been rung.
type bell struct {
	epoll  int
	socket int // a copy of the handshake's, outside Go's poller
	rung   atomic.Bool
}

func newBell(link *net.TCPConn, channel int) (*bell, error) {
	copied, err := socket.Duplicate(link)
	if err != nil {
		return nil, err
	}
	b := &bell{socket: copied}
	if b.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		_ = unix.Close(b.socket)
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	for _, fd := range []int{b.socket, channel} {
		if err := unix.EpollCtl(b.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
			return nil, errors.Join(os.NewSyscallError("epoll_ctl", err), b.close())
		}
	}
	return b, nil
}

// ring needs no descriptor of its own, because a silent socket is always
// writable. The flag is set last: a hush that misses it leaves the bell
// readable, and so is followed by another.
func (b *bell) ring() {
	b.watchSocket(unix.EPOLLIN | unix.EPOLLOUT)
	b.rung.Store(true)
}

func (b *bell) hush() {
	if b.rung.Swap(false) {
		b.watchSocket(unix.EPOLLIN)
	}
}

func (b *bell) watchSocket(events uint32) {
	_ = unix.EpollCtl(b.epoll, unix.EPOLL_CTL_MOD, b.socket, &unix.EpollEvent{Events: events}) // it is watched, so this cannot fail
}

func (b *bell) close() error {
	return os.NewSyscallError("close", errors.Join(unix.Close(b.epoll), unix.Close(b.socket)))
}
