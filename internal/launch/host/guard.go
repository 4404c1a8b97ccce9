package host

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// guardName is the argv[0] that turns any program that imports this package into
// a guard. It avoids the launcher's name, so that killing by name spares the guard.
const guardName = "rank-guard"

func init() {
	if len(os.Args) == 2 && os.Args[0] == guardName {
		keepGuard(os.Stdin, os.Args[1])
		syscall.Exit(0) // os.Exit would run the race detector's and coverage's hooks
	}
}

// A guard is a process that cleans up after the launcher, however that ends. It
// reads a pipe that only the launcher can write, and acts on end of file.
type guard struct {
	cmd  *exec.Cmd
	pipe io.WriteCloser
}

// startGuard starts a guard that will also remove dir, unless that is empty.
func startGuard(dir string) (*guard, error) {
	self, err := executable()
	if err != nil {
		return nil, fmt.Errorf("start guard process: %w", err)
	}
	g := &guard{cmd: &exec.Cmd{
		Path:        self,
		Args:        []string{guardName, dir},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of signals to the launcher's group
	}}
	if g.pipe, err = g.cmd.StdinPipe(); err == nil {
		err = g.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start guard process: %w", err)
	}
	return g, nil
}

// add has the guard kill a process group, unless remove is called as often.
func (g *guard) add(group int)    { g.count(group, +1) }
func (g *guard) remove(group int) { g.count(group, -1) }

func (g *guard) count(group, delta int) {
	_, _ = fmt.Fprintln(g.pipe, group, delta) // the job can go on without its guard
}

// close has the guard clean up now, and waits for it.
func (g *guard) close() {
	_ = g.pipe.Close()
	_ = g.cmd.Wait()
}

func keepGuard(orders io.Reader, dir string) {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	groups := make(map[int]int)
	for {
		var group, delta int
		if _, err := fmt.Fscanln(orders, &group, &delta); err != nil {
			break
		}
		if groups[group] += delta; groups[group] == 0 {
			delete(groups, group)
		}
	}
	for group := range groups {
		if group > 1 { // kill gives 0 and -1 much wider meanings
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
	// A compiler that is dying may still add a file.
	for try := 0; dir != "" && os.RemoveAll(dir) != nil && try < 20; try++ {
		time.Sleep(50 * time.Millisecond)
	}
}
