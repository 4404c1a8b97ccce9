package cpu

import "golang.org/x/sys/unix"

// Yield offers this core to another thread that is ready to run.
func Yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Displacements counts the times that this thread has lost its core to another.
// A hypervisor that takes the whole core away is not among them.
func Displacements() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage) // its arguments are valid
	return usage.Nivcsw
}
