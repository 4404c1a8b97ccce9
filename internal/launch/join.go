package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/oriel-hpc/oriel/internal/launch/control"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// The door is hidden from children before main can start any.
func init() {
	if door, err := control.FindDoor(os.Getenv(control.DoorVariable)); err == nil {
		syscall.CloseOnExec(door)
	}
}

// Join joins the job that oriel run started or, without a launcher, makes a job
// of one rank. It does not wait for other ranks. A process may join any number
// of times: the k-th Join of every rank is the same job.
//
// If the launcher itself goes away, a rank gets a Notice that it has aborted.
func Join(ctx context.Context) (Job, error) {
	job, err := join(ctx)
	if errors.Is(err, syscall.EMFILE) {
		err = fmt.Errorf("%w: %w: raise ulimit -n", status.ErrLimit, err)
	}
	if err != nil {
		return nil, &status.Error{Op: "join job", Rank: -1, Err: err}
	}
	return job, nil
}

func join(ctx context.Context) (Job, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	name := os.Getenv(control.DoorVariable)
	if name == "" {
		return Local(1)[0], nil
	}
	door, err := control.FindDoor(name)
	if err != nil {
		return nil, err
	}
	conn, err := control.Dial(door)
	if err != nil {
		return nil, err
	}
	m, err := greet(ctx, conn)
	if err != nil {
		return nil, err
	}
	m.id.OneHost = m.id.OneHost && sameNetwork(door, conn)
	return m, nil
}

// Local returns the n ranks of a new job inside this process. Each must be closed.
func Local(n int) []Job {
	if n < 1 {
		return nil
	}
	hub := control.NewHub(n, nil)
	jobs := make([]Job, n)
	for rank := range jobs {
		near, far := net.Pipe()
		served := make(chan struct{})
		go func() {
			defer close(served)
			hub.Serve(rank, far)
		}()
		m, err := greet(context.Background(), near)
		if err != nil {
			panic("launch: a new hub refused a rank: " + err.Error())
		}
		m.id.InProcess = true
		m.served = served
		jobs[rank] = m
	}
	return jobs
}
