//go:build !linux

package host

import (
	"net"
	"os"
	"syscall"
)

func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func executable() (string, error) { return os.Executable() }

func peerGroup(*net.UnixConn) int { return 0 }

func isStopped(int) bool { return false }
