package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/group"
	"github.com/oriel-hpc/oriel/internal/launch"
	"github.com/oriel-hpc/oriel/internal/option"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// Init joins the job that a launcher started, and returns when every rank has.
// It knows oriel run, PMI (MPICH's mpiexec, srun --mpi=pmi2), PMIx (Open MPI's
// mpirun, srun --mpi=pmix), and the variables RANK, WORLD_SIZE, MASTER_ADDR and
// MASTER_PORT. Without a launcher or [WithStore], the job has one rank.
//
// PMI and PMIx let a process call Init once. The others set no such limit.
func Init(ctx context.Context, opts ...ucp.Option) (*Comm, error) {
	o := option.Apply(config.Options{}, opts)
	c, err := ucp.NewContext(opts...)
	if err != nil {
		return nil, failJob(ctx, o, err)
	}
	launcher, err := findJob(ctx, o, (*engine.Context)(c).Settings())
	if err != nil {
		_ = c.Close(ctx) // it has no worker yet
		return nil, fault.In("init", err)
	}
	world, err := join(ctx, launcher, c)
	if err != nil && ctx.Err() == nil && !errors.Is(err, status.ErrPeerFailed) {
		err = blameSelf(launcher.Identity(), err)
	}
	return world, err
}

func findJob(ctx context.Context, o config.Options, settings *config.Settings) (launch.Job, error) {
	if o.Seat != nil {
		return launch.JoinStore(ctx, settings, *o.Seat)
	}
	return launch.Join(ctx, settings)
}

// failJob tries to tell the other ranks why this one cannot start, or they would
// wait for it. It returns this rank's own error.
func failJob(ctx context.Context, o config.Options, cause error) error {
	settings := config.Salvage(o.Overrides)
	// If the wait for a slow rank runs out, the job is aborted with the context's cause.
	ctx, cancel := context.WithTimeoutCause(ctx, min(settings.PeerTimeout, settings.JoinTimeout), cause)
	defer cancel()
	launcher, err := findJob(ctx, o, settings)
	if err != nil {
		return cause
	}
	launcher.Abort(cause.Error())
	launch.Linger(ctx, launcher)
	_ = launcher.Close()
	return blameSelf(launcher.Identity(), cause)
}

// blameSelf names this rank in a failure of its own, as the other ranks' errors do.
func blameSelf(id launch.Identity, err error) error {
	if named, ok := errors.AsType[*status.Error](err); ok && named.Rank < 0 && id.Size > 1 {
		return &status.Error{Op: named.Op, Rank: id.Rank, Transport: named.Transport, Err: named.Err}
	}
	return err
}

func join(ctx context.Context, launcher launch.Job, c *ucp.Context) (*Comm, error) {
	g, err := group.Join(ctx, launcher, (*engine.Context)(c))
	return (*Comm)(g), fault.In("init", err)
}

// maxLocal is the most ranks that RunLocal starts.
const maxLocal = 1024

// RunLocal runs a job of n ranks inside this process, over the real
// transports: for users' tests. Each rank belongs to the goroutine that runs
// its function, and is closed when that returns.
//
// A rank that returns an error aborts the job, so that the others do not wait
// for it. RunLocal returns the first error, when all ranks have ended.
func RunLocal(ctx context.Context, n int, rank func(context.Context, *Comm) error, opts ...ucp.Option) error {
	const op = "run local"
	if n < 1 || rank == nil {
		return fault.In(op, fault.Invalid("it needs a function and at least one rank, and has %d", n))
	}
	if n > maxLocal {
		return fault.In(op, fmt.Errorf("%w: %d ranks, and the most is %d", status.ErrLimit, n, maxLocal))
	}
	contexts := make([]*ucp.Context, 0, n)
	for range n {
		c, err := ucp.NewContext(opts...)
		if err != nil {
			for _, made := range contexts {
				_ = made.Close(ctx) // it has no worker yet
			}
			return err
		}
		contexts = append(contexts, c)
	}
	var (
		ranks sync.WaitGroup
		once  sync.Once
		first error
	)
	unjoined := make([]error, n)
	for i, launcher := range launch.Local(n) {
		report := func(err error) { once.Do(func() { first = fmt.Errorf("rank %d: %w", i, err) }) }
		ranks.Go(func() {
			if c, err := join(ctx, launcher, contexts[i]); err != nil {
				unjoined[i] = err
				report(err)
			} else {
				c.run(ctx, rank, report)
			}
		})
	}
	ranks.Wait()
	// A rank that cannot join aborts the job before it reports, so others may have come first.
	for i, err := range unjoined {
		if err != nil && !errors.Is(err, status.ErrPeerFailed) {
			return fmt.Errorf("rank %d: %w", i, err)
		}
	}
	return first
}

// run calls a rank's function and closes c, also if the goroutine exits in it, as in t.Fatal.
func (c *Comm) run(ctx context.Context, rank func(context.Context, *Comm) error, report func(error)) {
	err := errors.New("its function did not return")
	defer func() {
		if err != nil {
			report(err)
			c.Abort(err)
		}
		if err := c.group().Job().Close(ctx); err != nil {
			report(fault.In("close", err))
		}
	}()
	err = rank(ctx, c)
}
