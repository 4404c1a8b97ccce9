package main

import (
	"context"
	"time"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
)

// A part is one rank's block. Its window holds two copies, which the steps read
// in turn. A neighbour is never more than one exchange ahead, so the halo that it
// writes is never the one being read, and one synchronisation a step is enough.
type part struct {
	window     *rma.Window[float64]
	edges      []edge
	neighbours []int
}

// offset is where the copy that a step reads begins in a rank's window.
func (p *part) offset(rank, step int) int { return step % 2 * p.window.Len(rank) / 2 }

// A method sends the edges of cells, and returns once their halo is filled.
type method struct {
	name     string
	exchange func(p *part, ctx context.Context, cells []float64, step int) error
}

var methods = []method{{"fence", (*part).byFence}, {"post", (*part).byPost}, {"notify", (*part).byNotify}}

// byFence waits for the whole job.
func (p *part) byFence(ctx context.Context, cells []float64, step int) error {
	if err := p.putEdges(ctx, cells, step); err != nil {
		return err
	}
	return p.window.Fence(ctx)
}

// byPost waits for the neighbours alone: until they are ready, and until they are done.
func (p *part) byPost(ctx context.Context, cells []float64, step int) error {
	if err := p.window.Post(ctx, p.neighbours); err != nil {
		return err
	}
	if err := p.window.Start(ctx, p.neighbours); err != nil {
		return err
	}
	if err := p.putEdges(ctx, cells, step); err != nil {
		return err
	}
	if err := p.window.Complete(ctx); err != nil {
		return err
	}
	return p.window.WaitComplete(ctx)
}

// byNotify waits only for the neighbours' data, which their notifications follow.
func (p *part) byNotify(ctx context.Context, cells []float64, step int) error {
	if err := p.putEdges(ctx, cells, step); err != nil {
		return err
	}
	for _, rank := range p.neighbours {
		if err := p.window.Notify(ctx, rank); err != nil {
			return err
		}
	}
	// One count for all would let a neighbour that is ahead stand in for one behind.
	for _, rank := range p.neighbours {
		if err := p.window.WaitNotify(ctx, rank, step+1); err != nil {
			return err
		}
	}
	return nil
}

func (p *part) putEdges(ctx context.Context, cells []float64, step int) error {
	for _, e := range p.edges {
		if err := p.window.PutStrided(ctx, e.rank, p.offset(e.rank, step)+e.to, cells[e.from:], e.shape); err != nil {
			return err
		}
	}
	return nil
}

// solve runs the steps on all ranks, and returns the whole plate at rank 0.
func solve(ctx context.Context, c *comm.Comm, g grid, m method, steps int) (plate []float64, took time.Duration, err error) {
	b, p := g.block(c.Rank()), &part{edges: g.edges(c.Rank())}
	for _, e := range p.edges {
		p.neighbours = append(p.neighbours, e.rank)
	}
	if p.window, err = rma.Allocate[float64](ctx, c, 2*b.len()); err != nil {
		return nil, 0, err
	}
	cells, next := p.window.Local()[:b.len()], p.window.Local()[b.len():]
	b.heat(cells, g.size)

	start := time.Now()
	for step := range steps {
		if err := m.exchange(p, ctx, cells, step); err != nil {
			return nil, 0, err
		}
		b.step(next, cells)
		cells, next = next, cells
	}
	if err := p.window.Fence(ctx); err != nil {
		return nil, 0, err
	}
	took = time.Since(start)

	if c.Rank() == 0 {
		plate = make([]float64, g.size*g.size)
		for rank := range c.Size() {
			b := g.block(rank)
			shape := rma.Block{Len: b.width, Rows: rma.Axis{Count: b.height, Local: g.size, Target: b.stride()}}
			if err := p.window.GetStrided(ctx, rank, p.offset(rank, steps)+b.at(0, 0), plate[b.top*g.size+b.left:], shape); err != nil {
				return nil, 0, err
			}
		}
	}
	// The other ranks' memory stays until rank 0 has called Free too.
	return plate, took, p.window.Free(ctx)
}
