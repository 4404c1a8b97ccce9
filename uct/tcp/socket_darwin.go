package tcp

import (
	"errors"

	"golang.org/x/sys/unix"
)

// A sender holds the vector that a gathering send is described in.
type sender struct{ vector [64][]byte }

// send makes one system call. Go ignores SIGPIPE from any but the standard descriptors.
func (s *sender) send(fd int, bufs [][]byte) (int, unix.Errno) {
	count, total := 0, 0
	for _, b := range bufs {
		if b = b[:min(len(b), maxTransfer-total)]; len(b) > 0 && count < len(s.vector) {
			s.vector[count] = b
			count++
			total += len(b)
		}
	}
	if count == 0 {
		return 0, 0
	}
	defer clear(s.vector[:count])
	return result(unix.Writev(fd, s.vector[:count]))
}

// receive makes one system call.
func receive(fd int, into []byte) (int, unix.Errno) { return result(unix.Read(fd, into)) }

func result(n int, err error) (int, unix.Errno) {
	errno, _ := errors.AsType[unix.Errno](err)
	return n, errno
}

// undelivered returns how many bytes the peer has not acknowledged.
func undelivered(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) // a broken socket delivers no more
	return n
}

func tuneLocal(int) {}

// unanswered is asked only of further rails, which are not made here.
func unanswered(int) bool { return false }
