package netns

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/ucs/status"
)

const threadNamespace = "/proc/thread-self/ns/net"

// A Host is a network namespace. It shares all else with this process.
type Host struct{ namespace *os.File }

// New returns a host that has only a loopback interface, which is up.
func New() (*Host, error) {
	for _, tool := range []string{"ip", "nsenter"} {
		if _, err := exec.LookPath(tool); err != nil {
			return nil, fmt.Errorf("%w: make a host: %w", status.ErrUnavailable, err)
		}
	}
	h := new(Host)
	err := visit(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("%w: make a host, which needs root: unshare: %w", status.ErrUnavailable, err)
		}
		return nil
	}, func() (err error) {
		h.namespace, err = os.Open(threadNamespace)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := h.Run("ip", "link", "set", "lo", "up"); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// Close lets go of the namespace. It ends no process that is in it.
func (h *Host) Close() error { return h.namespace.Close() }

// path names the namespace to other processes. After Close it names nothing.
func (h *Host) path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), int(h.namespace.Fd()))
}

// Prefix returns the words that make a command line run on h, for as long as h
// is open. The command keeps the process ID and the descriptors that it is started with.
func (h *Host) Prefix() []string { return []string{"nsenter", "--net=" + h.path(), "--"} }

// Command is exec.Command on h. The process is killed if this one dies.
func (h *Host) Command(name string, args ...string) *exec.Cmd {
	line := append(append(h.Prefix(), name), args...)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	return cmd
}

// Run runs a command on h. The error holds its output.
func (h *Host) Run(name string, args ...string) error {
	if output, err := h.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, bytes.TrimSpace(output))
	}
	return nil
}

// Do calls f on h. The sockets that f opens stay on h, but goroutines that it
// starts are not there: a worker, which dials on its own, needs a process.
func (h *Host) Do(f func() error) error {
	return visit(func() error { return enter(h.namespace) }, f)
}

func enter(namespace *os.File) error {
	defer runtime.KeepAlive(namespace)
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}

// visit moves this thread by leave, calls f and moves it back. The thread is not
// just left to end, since that would kill the children that have a death signal.
func visit(leave, f func() error) (err error) {
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	runtime.LockOSThread()
	if err := leave(); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		if stuck := enter(home); stuck != nil {
			err = errors.Join(err, stuck) // and no other goroutine gets the thread
			return
		}
		runtime.UnlockOSThread()
	}()
	return f()
}
