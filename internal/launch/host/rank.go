package host

import (
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/launch/control"
)

// doorFD is a rank's descriptor for its door. It is past the single digits that
// wrapper scripts take for their own redirections.
const doorFD = 20

// rank is a process that the launcher started.
type rank struct {
	id, pid        int
	cmd            *exec.Cmd
	door           *net.UnixConn
	stdout, stderr *os.File
	exited         chan struct{} // closed when reaped is set

	// Job.mu guards the rest.
	status   Status
	reaped   bool
	cleared  bool                  // its groups were killed, and their IDs may be reused
	members  map[*net.UnixConn]int // each one's process group if not the rank's, or 0
	troubled time.Time             // the first sign of failure, if any
	aborted  bool                  // it was the first to abort a job
}

func startRank(config *Config, id int) (_ *rank, err error) {
	cmd := exec.Command(config.Path, config.Args...)
	cmd.SysProcAttr = ownGroup()
	r := &rank{id: id, cmd: cmd, exited: make(chan struct{}), members: make(map[*net.UnixConn]int)}

	var ours, theirs []io.Closer
	defer func() {
		closeAll(theirs)
		if err != nil {
			closeAll(ours)
		}
	}()
	door, farDoor, err := control.Pair()
	if err != nil {
		return nil, err
	}
	r.door, ours, theirs = door, append(ours, door), append(theirs, farDoor)
	cmd.ExtraFiles = append(make([]*os.File, doorFD-3), farDoor)
	doorName, err := control.NameDoor(farDoor, doorFD)
	if err != nil {
		return nil, err
	}
	var writeEnds [2]*os.File
	for i, readEnd := range []**os.File{&r.stdout, &r.stderr} {
		if *readEnd, writeEnds[i], err = os.Pipe(); err != nil {
			return nil, err
		}
		ours, theirs = append(ours, *readEnd), append(theirs, writeEnds[i])
	}
	cmd.Stdout, cmd.Stderr = writeEnds[0], writeEnds[1]
	if id == 0 {
		if err := giveInput(cmd, config.Stdin); err != nil {
			return nil, err
		}
	}

	cmd.Env = os.Environ()
	if config.Env != nil {
		cmd.Env = append(cmd.Env, config.Env(id)...)
	}
	cmd.Env = append(cmd.Env,
		"ORIEL_RANK="+strconv.Itoa(id),
		"ORIEL_SIZE="+strconv.Itoa(config.N),
		control.DoorVariable+"="+doorName)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	r.pid = cmd.Process.Pid
	return r, nil
}

func closeAll(closers []io.Closer) {
	for _, c := range closers {
		_ = c.Close()
	}
}

func giveInput(cmd *exec.Cmd, input io.Reader) error {
	switch input := input.(type) {
	case nil:
	case *os.File:
		cmd.Stdin = input
		if _, err := unix.IoctlGetWinsize(int(input.Fd()), unix.TIOCGWINSZ); err == nil {
			// A background group that reads its controlling terminal is stopped.
			// In a session of its own, the rank reads it like any other device.
			cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid = false, true
		}
	default:
		// As cmd.Stdin, a reader that blocks would hold up cmd.Wait.
		pipe, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(pipe, input) // a rank need not read all its input
			_ = pipe.Close()
		}()
	}
	return nil
}

// signal sends sig to each of the rank's process groups. The caller holds Job.mu.
func (r *rank) signal(sig syscall.Signal) {
	if r.cleared {
		return
	}
	sent := map[int]bool{0: true}
	send := func(group int) {
		if !sent[group] {
			sent[group] = true
			_ = syscall.Kill(-group, sig) // the group may be empty by now
		}
	}
	send(r.pid)
	for _, group := range r.members {
		send(group)
	}
}
