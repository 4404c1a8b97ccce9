package info

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// crossMemoryRefusal is empty if nothing stops a copy between sibling processes.
func crossMemoryRefusal() (cause, remedy string) {
	// A filter refuses the call whatever it asks for, even nothing.
	if _, err := unix.ProcessVMReadv(os.Getpid(), nil, nil, 0); err != nil {
		return "process_vm_readv: " + err.Error(), "allow that call in the container's seccomp profile"
	}
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	privileged := err == nil && caps[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
	const nobody = 3
	if scope, _ := strconv.Atoi(contents("/proc/sys/kernel/yama/ptrace_scope")); scope >= nobody || scope > 0 && !privileged {
		return "kernel.yama.ptrace_scope is " + strconv.Itoa(scope), "have it set to 0 with sysctl"
	}
	return "", ""
}
