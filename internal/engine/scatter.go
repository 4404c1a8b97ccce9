package engine

import (
	"context"

	"github.com/oriel-hpc/oriel/internal/control"
	"github.com/oriel-hpc/oriel/internal/kernel"
)

// scatterBatch is the most elements that accumulateScattered orders at a time.
const scatterBatch = 1024

// accumulateScattered combines the elements of src into mapped memory at offsets,
// which count elements and are in range. It takes each stripe once for a batch,
// since that costs more than the update when ranks take turns at it. Elements at
// one offset share a stripe, and so keep their order.
func (r *Remote) accumulateScattered(ctx context.Context, a Access, offsets []int, src []byte) error {
	size := a.Kind.Size()
	for len(offsets) > 0 {
		n := min(len(offsets), scatterBatch)
		warm(r.mem, n, func(i int) int { return offsets[i] * size })

		// Each stripe has a list of elements, numbered from 1 so that 0 ends it.
		var first [control.StripeCount]uint16
		var next [scatterBatch + 1]uint16
		for i := n; i > 0; i-- {
			head := &first[control.StripeIndex(offsets[i-1]*size)]
			next[i], *head = *head, uint16(i)
		}
		for _, i := range first {
			if i == 0 {
				continue
			}
			stripe, err := r.lockStripe(ctx, offsets[i-1]*size)
			if err != nil {
				return err
			}
			for ; i != 0; i = next[i] {
				kernel.Apply(a.Op, a.Kind, r.mem[offsets[i-1]*size:][:size], src[int(i-1)*size:][:size])
			}
			stripe.Unlock()
		}
		offsets, src = offsets[n:], src[n*size:]
	}
	return nil
}

// warm brings count scattered rows into the cache, with their misses overlapped.
// Otherwise the stripes, being locked instructions, have them miss in turn. Its
// reads race harmlessly: the result exists only to keep them in the program.
//
//go:norace
//go:noinline
func warm(mem []byte, count int, offset func(row int) int) (unused byte) {
	for i := range count {
		unused ^= mem[offset(i)]
	}
	return unused
}
