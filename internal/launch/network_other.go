//go:build !linux

package launch

import "net"

// sameNetwork is true where there are no network namespaces.
func sameNetwork(int, *net.UnixConn) bool { return true }
