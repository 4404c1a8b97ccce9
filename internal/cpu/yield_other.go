//go:build !linux

package cpu

import "runtime"

// Yield offers this core to another goroutine; the system's own call needs cgo here.
func Yield() { runtime.Gosched() }

// Displacements would count the times that this thread has lost its core to another.
func Displacements() int64 { return 0 }
