package group

import (
	"context"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/kernel"
)

const (
	// smallLimit is the most data that is worth carrying through every step
	// of the agreement, to save the steps of a second phase.
	smallLimit = 16 << 10

	// tinyBlock is a rank's share that is small however many ranks there are.
	tinyBlock = 256
)

// Introduce gathers one small record of the same length from every rank, or
// fails on all ranks if any brings a failure. The result is valid until the next collective.
func (g *Group) Introduce(ctx context.Context, call Call, failure error, record []byte) ([]byte, error) {
	want := len(record) * g.Size()
	all, err := g.agree(ctx, &call, failure, record, concatenate, want)
	if err == nil && len(all) != want {
		return nil, fault.Rank(-1, "the ranks sent %d bytes in all, and not %d", len(all), want)
	}
	return all, err
}

// Allgather fills dst with every rank's src, in the order of the ranks.
func (g *Group) Allgather(ctx context.Context, call Call, dst, src []byte) error {
	if len(dst) <= smallLimit || len(src) <= tinyBlock {
		all, err := g.Introduce(ctx, call, nil, src)
		copy(dst, all)
		return err
	}
	if _, err := g.agree(ctx, &call, nil, nil, nothing, 0); err != nil {
		return err
	}
	block := func(rank int) []byte { return dst[rank*len(src):][:len(src)] }
	kernel.Copy(block(g.rank), src)
	return g.ring(ctx, block)
}

// ring passes blocks round the ranks until each has all. Each starts with its own.
func (g *Group) ring(ctx context.Context, block func(rank int) []byte) error {
	size := g.Size()
	next, previous := (g.rank+1)%size, (g.rank+size-1)%size
	for have := g.rank; have != next; have = (have + size - 1) % size {
		if _, err := g.exchange(ctx, tagData, next, block(have), previous, block((have+size-1)%size)); err != nil {
			return err
		}
	}
	return nil
}
