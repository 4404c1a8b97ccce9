package launch

import (
	"net"

	"golang.org/x/sys/unix"
)

// sameNetwork reports whether this process, which made conn, shares its loopback
// with the launcher, which made door. A kernel before 5.14 cannot tell, and says yes.
func sameNetwork(door int, conn *net.UnixConn) bool {
	namespace := func(fd int) uint64 {
		cookie, _ := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
		return cookie
	}
	same := true
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { same = namespace(int(fd)) == namespace(door) })
	}
	return same
}
