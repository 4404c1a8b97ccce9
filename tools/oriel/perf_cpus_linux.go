package main

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// confine keeps this process and its children to some CPUs. Unless that is so
// already it starts the program again, since the runtime has made threads and
// counted its CPUs by now.
func confine(cpus []int) error {
	var want, have unix.CPUSet
	for _, cpu := range cpus {
		want.Set(cpu)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.SchedGetaffinity(0, &have); err != nil || have == want {
		return err
	}
	// The kernel drops the CPUs that it cannot give, and fails only if that is all.
	if unix.SchedSetaffinity(0, &want) != nil || unix.SchedGetaffinity(0, &have) != nil || have != want {
		return usageError{fmt.Errorf("-c: this process may not run on every CPU of %v", cpus)}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return unix.Exec(self, os.Args, os.Environ())
}
