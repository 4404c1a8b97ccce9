package group

import (
	"context"

	"github.com/oriel-hpc/oriel/internal/kernel"
)

const (
	// A large reduction goes round the ring a block for each rank at a time,
	// so that a result is passed on while it is still in the cache.
	blockPieces = 2
	blockSize   = blockPieces * pieceSize

	// leastBlock is the share of a rank below which the ring's many steps cost
	// more than reducing everything in each step of the agreement.
	leastBlock = 1 << 10
)

// Reduce combines every rank's src. For Allreduce the result is in every dst.
// For Reduce it is in the root's, and dst is empty elsewhere.
//
// The order of the operands depends only on the length and the group's shape,
// and ranks that compute the same element do so in the same order.
func (g *Group) Reduce(ctx context.Context, call Call, dst, src []byte) error {
	size := g.Size()
	if len(src) <= smallLimit || len(src) <= leastBlock*size {
		share, how := src, reduce
		if call.Op == kernel.Replace { // it picks the last rank, which need not have the last place
			if how = concatenate; g.rank != size-1 {
				share = nil
			}
		}
		result, err := g.carry(ctx, &call, nil, share, how, len(src))
		copy(dst, result)
		return err
	}
	err := g.compare(ctx, &call)
	if err == nil && size == 1 {
		place(dst, src)
		return nil
	}
	for at := 0; at < len(src) && err == nil; at += size * blockSize {
		end := min(at+size*blockSize, len(src))
		err = g.reduceRound(ctx, &call, dst[min(at, len(dst)):min(end, len(dst))], src[at:end])
	}
	return err
}

func (g *Group) reduceRound(ctx context.Context, call *Call, dst, src []byte) error {
	blocks := division{each: (len(src)/call.ElemSize + g.Size() - 1) / g.Size() * call.ElemSize}
	own, err := g.reduceScatter(ctx, call, dst, src, blocks)
	switch {
	case err != nil:
		return err
	case call.Kind == Allreduce:
		return g.ring(ctx, dst, blocks)
	}
	return g.collect(ctx, call.Root, dst, own, blocks)
}

// reduceScatter passes each block round the ring, from the rank after its owner
// to the owner, and every rank adds its share. It returns the caller's block,
// which is in its place in dst if there is one.
func (g *Group) reduceScatter(ctx context.Context, call *Call, dst, src []byte, blocks division) ([]byte, error) {
	size, op, s := g.Size(), g.ringOp(call.Op), g.shape.Load()
	spare := g.borrow(min(2, size-1) * blocks.each)
	out := blocks.part(src, s.around(-1))
	for step := range size - 1 {
		share := blocks.part(src, s.around(-step-2))
		in := spare[step%2*blocks.each:][:len(share)]
		result := in
		if step == size-2 && len(dst) > 0 {
			result = blocks.part(dst, g.rank)
		}
		var flights [blockPieces]*flight
		for i := range flights {
			var err error
			if flights[i], err = g.launch(ctx, s.around(1), piece(out, i*pieceSize), s.around(-1), piece(in, i*pieceSize)); err != nil {
				return nil, err
			}
		}
		for i, f := range flights {
			if err := g.arrive(ctx, f); err != nil {
				return nil, err
			}
			if at := i * pieceSize; at < len(in) {
				kernel.Combine(op, call.Elem, piece(result, at), piece(in, at), piece(share, at))
			}
		}
		if err := g.landAll(ctx); err != nil {
			return nil, err
		}
		out = result
	}
	return out, nil
}

// ringOp is how this rank adds its share to a block. Blocks start at different
// ranks, which matters only to the operations that pick an operand: in the order
// of the ranks, Replace picks the last rank's and NoOp the first's.
func (g *Group) ringOp(op kernel.Op) kernel.Op {
	switch {
	case op == kernel.Replace && g.rank != g.Size()-1:
		return kernel.NoOp
	case op == kernel.NoOp && g.rank == 0:
		return kernel.Replace
	}
	return op
}
