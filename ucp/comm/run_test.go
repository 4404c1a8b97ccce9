package comm_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// runPair has two ranks call Run, and returns what each returned or panicked with.
func runPair(t *testing.T, rank func(context.Context, *comm.Comm) error) (errs [2]error) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	var store slotStore
	var ranks sync.WaitGroup
	for i := range errs {
		ranks.Go(func() {
			defer func() {
				if err, ok := recover().(error); ok {
					errs[i] = err
				}
			}()
			errs[i] = comm.Run(ctx, rank, comm.WithStore(&store, i, len(errs)), ucp.WithSetting("NET_DEVICES", "lo"))
		})
	}
	ranks.Wait()
	return errs
}

func TestRunCloses(t *testing.T) {
	var comms [2]*comm.Comm
	assert.Zero(t, runPair(t, func(ctx context.Context, c *comm.Comm) error {
		comms[c.Rank()] = c
		return c.Barrier(ctx)
	}))
	for _, c := range comms {
		assert.ErrorIs(t, c.Barrier(t.Context()), status.ErrClosed)
	}
}

func TestRunAbortsForARankThatFails(t *testing.T) {
	singular := errors.New("the matrix is singular")
	for told, fail := range map[string]func() error{
		singular.Error():    func() error { return singular },
		"panic: the matrix": func() error { panic(singular) },
	} {
		errs := runPair(t, func(ctx context.Context, c *comm.Comm) error {
			if c.Rank() == 1 {
				return fail()
			}
			return c.Barrier(ctx)
		})
		assert.Same(t, singular, errs[1])
		assert.ErrorIs(t, errs[0], status.ErrPeerFailed)
		assert.ErrorContains(t, errs[0], told)
	}
}

func TestRunThatCannotStart(t *testing.T) {
	assert.ErrorIs(t, comm.Run(t.Context(), nil), status.ErrInvalid)
	assert.ErrorIs(t, comm.Run(t.Context(), func(context.Context, *comm.Comm) error {
		t.Error("the rank ran")
		return nil
	}, ucp.WithSetting("PEER_TIMEOUT", "soon")), status.ErrInvalid)
}
