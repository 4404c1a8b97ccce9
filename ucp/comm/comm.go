// Package comm is a parallel job: ranks, and the collectives among them.
//
// A program calls [Init] once, under a launcher such as oriel run, and
// [Comm.Close] when it is done. Tests use [RunLocal] instead.
package comm

import (
	"context"
	"errors"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/group"
	"github.com/oriel-hpc/oriel/worker"
)

// AnySource and AnyTag match every rank and every tag.
const AnySource, AnyTag = -1, -1

// Comm is a group of ranks. It owns its worker and endpoints: closing those is
// status.ErrInvalid. So are blocking collectives that overlap on one Comm, at
// every level; making a window is one.
type Comm group.Group

func (c *Comm) group() *group.Group { return (*group.Group)(c) }

// call runs a public method's body under the check of the worker's thread mode.
func (c *Comm) call(ctx context.Context, op string, body func() error) error {
	if c == nil {
		return fault.In(op, fault.Invalid("the communicator is nil"))
	}
	check := c.group().Worker().Check()
	err := check.Enter(ctx)
	if err == nil {
		err = body()
		check.Leave(ctx)
	}
	return fault.In(op, err)
}

// Rank is the caller's rank, from 0 to Size less one.
func (c *Comm) Rank() int { return c.group().Rank() }

// Size is the number of ranks.
func (c *Comm) Size() int { return c.group().Size() }

// Worker returns the worker that carries the job's traffic.
func (c *Comm) Worker() *worker.Worker { return (*worker.Worker)(c.group().Worker()) }

// Endpoint returns the connection to a rank, and makes it if need be.
func (c *Comm) Endpoint(ctx context.Context, rank int) (*worker.Endpoint, error) {
	g := c.group()
	err := c.call(ctx, "connect", func() error {
		if err := g.CheckRank(rank); err != nil {
			return err
		}
		return g.Endpoint(rank).Ready(ctx)
	})
	if err != nil {
		return nil, err
	}
	return (*worker.Endpoint)(g.Endpoint(rank)), nil
}

// Abort makes every call in the whole job fail with the cause from then on.
// Any goroutine may call it. Each rank should still call Close.
func (c *Comm) Abort(cause error) {
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	c.group().Job().Abort(cause)
}

// Close is collective. It waits for the other ranks, and then releases the
// job's connections and any windows that remain. It releases them even if it
// fails or ctx ends, and may be called again.
func (c *Comm) Close(ctx context.Context) error {
	return c.call(ctx, "close", func() error { return c.group().Job().Close(ctx) })
}
