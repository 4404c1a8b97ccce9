package info

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// fewDescriptors is where a job of the size that oriel run allows may run out.
const fewDescriptors = 4096

func rlimit(name string, resource int, format func(uint64) string) Limit {
	var r unix.Rlimit
	switch err := unix.Getrlimit(resource, &r); {
	case err != nil:
		return Limit{Name: name, Value: "unknown: " + err.Error()}
	case r.Cur == unix.RLIM_INFINITY:
		return Limit{Name: name, Value: "unlimited"}
	}
	return Limit{Name: name, Value: format(r.Cur), Amount: &r.Cur}
}

// descriptors gives the limit as Go's runtime has raised it, which it does in a rank too.
func descriptors() Limit {
	l := rlimit("descriptors", unix.RLIMIT_NOFILE, func(n uint64) string { return fmt.Sprint(n) })
	if l.Amount != nil && *l.Amount < fewDescriptors {
		l.Warning = "each peer takes one or more and each allocated window two, so a large job will run out"
		l.Remedy = "raise ulimit -Hn where the ranks start"
	}
	return l
}

func lockedMemory(rdma bool) Limit {
	l := rlimit("locked_memory", unix.RLIMIT_MEMLOCK, func(n uint64) string { return size(int64(n)) })
	switch {
	case l.Amount == nil:
	case !rdma:
		l.Value += ", which only rdma needs"
	default:
		l.Warning = "rdma locks its buffers and windows, and a window that does not fit is reached by messages"
		l.Remedy = "set ulimit -l unlimited where the ranks start"
	}
	return l
}

// crossMemory says whether one rank may have the kernel copy from another.
func crossMemory(enabled bool) Limit {
	cause, remedy := "ORIEL_SHM_CROSS_MEMORY=n", "unset it"
	if enabled {
		cause, remedy = crossMemoryRefusal()
	}
	if cause == "" {
		return Limit{Name: "cross_memory_copy", Value: "allowed"}
	}
	return Limit{
		Name: "cross_memory_copy", Value: "off: " + cause, Remedy: remedy + ", or use allocated windows",
		Warning: "on one host, large puts and gets on a window over a Go slice take two copies and the target's help",
	}
}
