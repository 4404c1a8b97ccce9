package tcp

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL

// A sender holds the vector that a gathering send is described in.
type sender struct{ vector [64]unix.Iovec }

// send makes one system call. The raw calls are sound because they do not block,
// and the kernel reads only within bufs.
func (s *sender) send(fd int, bufs [][]byte) (int, unix.Errno) {
	count, total := 0, 0
	for _, b := range bufs {
		if b = b[:min(len(b), maxTransfer-total)]; len(b) > 0 && count < len(s.vector) {
			s.vector[count].Base = &b[0]
			s.vector[count].SetLen(len(b))
			count++
			total += len(b)
		}
	}
	var n uintptr
	var errno unix.Errno
	if count == 1 {
		n, _, errno = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd),
			uintptr(unsafe.Pointer(s.vector[0].Base)), uintptr(total), sendFlags, 0, 0)
	} else if count > 1 {
		header := unix.Msghdr{Iov: &s.vector[0]}
		header.SetIovlen(count)
		n, _, errno = syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&header)), sendFlags)
	}
	clear(s.vector[:count])
	return int(n), errno
}

// receive makes one system call. The raw call is sound because it does not
// block, and the kernel writes only within into, which is not empty.
func receive(fd int, into []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

// undelivered returns how many bytes the peer has not acknowledged.
func undelivered(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ) // a broken socket delivers no more
	return int(n)
}

// tuneLocal sets up a socket that does not leave this host. Nothing there is
// congested, and an algorithm that paces, such as BBR, only slows it down. Reno
// is in every kernel and open to every user.
func tuneLocal(fd int) {
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // only tuning
}

// unanswered reports whether a socket has sent its SYN and heard nothing.
func unanswered(fd int) bool {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return err == nil && info.State == unix.BPF_TCP_SYN_SENT
}
