//go:build !linux

package info

func crossMemoryRefusal() (cause, remedy string) { return "it needs Linux", "run on Linux" }
