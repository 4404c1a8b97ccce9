package rma

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"

	"github.com/oriel-hpc/oriel/internal/control"
	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/kernel"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// Accumulate combines src into the target's elements at offset, each
// atomically. It returns when src may be reused.
func (w *Window[T]) Accumulate(ctx context.Context, target, offset int, src []T, op reduce.Op) error {
	return w.accumulate(ctx, target, offset, bytesOf(src), op)
}

// FetchAndOp combines v into one element atomically, and returns what it was
// before. With [reduce.NoOp] it is an atomic load, which fails once ctx has
// ended, so that a loop that polls with it ends too.
func (w *Window[T]) FetchAndOp(ctx context.Context, target, offset int, v T, op reduce.Op) (old T, err error) {
	err = w.fetchAndOp(ctx, target, offset, bytesAt(&old), bytesAt(&v), op)
	return old, err
}

// CompareAndSwap stores v if the element has the same bits as expect, and
// returns what it was before. One that does not store fails once ctx has ended.
func (w *Window[T]) CompareAndSwap(ctx context.Context, target, offset int, expect, v T) (old T, err error) {
	pair := [2]T{expect, v}
	err = w.compareAndSwap(ctx, target, offset, bytesAt(&old), bytesAt(&pair))
	return old, err
}

// The fast paths below take the same lock as every other atomic access, and
// leave anything unusual, a lock that is held included, to the slow path.

func (v *view) suits(op reduce.Op) bool {
	return uint(op) <= math.MaxUint8 && kernel.Suits(kernel.Op(op), v.kind)
}

// apply combines src into mem. The sum of one word is worth saving a call for.
func (v *view) apply(op reduce.Op, mem, src []byte) {
	if op == reduce.Sum && len(src) == 8 {
		ne := binary.NativeEndian
		x, y := ne.Uint64(mem), ne.Uint64(src)
		switch v.kind {
		case kernel.Int64, kernel.Uint64:
			ne.PutUint64(mem, x+y)
			return
		case kernel.Float64:
			ne.PutUint64(mem, math.Float64bits(math.Float64frombits(x)+math.Float64frombits(y)))
			return
		}
	}
	kernel.Apply(kernel.Op(op), v.kind, mem, src)
}

func (v *view) accumulate(ctx context.Context, target, offset int, src []byte, op reduce.Op) error {
	if r := v.remote(target); r != nil && v.suits(op) {
		if at, ok := v.mapped(r, offset, len(src)); ok && at%control.StripeSpan+uint(len(src)) <= control.StripeSpan {
			if stripe := r.Stripe(at); stripe.TryLock(r.Holder()) {
				v.apply(op, span(r.Base(), at, len(src)), src)
				if stripe.Unlock(); r.Direct() != 0 {
					return nil
				}
			}
		}
	}
	return v.do(ctx, "accumulate", target, access{wire.Accumulate, offset, op}, nil, src)
}

func (v *view) fetchAndOp(ctx context.Context, target, offset int, old, src []byte, op reduce.Op) error {
	const name = "fetch and op"
	if op == reduce.NoOp && ctx.Err() != nil {
		return fault.In(name, ctx.Err())
	}
	if r := v.remote(target); r != nil && v.suits(op) {
		if at, ok := v.mapped(r, offset, len(old)); ok {
			if stripe := r.Stripe(at); stripe.TryLock(r.Holder()) {
				mem := span(r.Base(), at, len(old))
				move(old, mem)
				v.apply(op, mem, src)
				if stripe.Unlock(); r.Direct() != 0 {
					return nil
				}
			}
		}
	}
	return v.do(ctx, name, target, access{wire.Fetch, offset, op}, old, src)
}

func (v *view) compareAndSwap(ctx context.Context, target, offset int, old, pair []byte) error {
	const name = "compare and swap"
	expect, fast := pair[:len(old)], false
	if r := v.remote(target); r != nil && v.kind != kernel.Invalid {
		if at, ok := v.mapped(r, offset, len(old)); ok {
			if stripe := r.Stripe(at); stripe.TryLock(r.Holder()) {
				mem := span(r.Base(), at, len(old))
				if move(old, mem); same(old, expect) {
					move(mem, pair[len(old):])
				}
				stripe.Unlock()
				fast = r.Direct() != 0
			}
		}
	}
	if !fast {
		if err := v.do(ctx, name, target, access{wire.CompareSwap, offset, reduce.Replace}, old, pair); err != nil {
			return err
		}
	}
	if same(old, expect) {
		return nil
	}
	return fault.In(name, ctx.Err())
}

// same compares slices of one length.
func same(a, b []byte) bool {
	if len(a) == 8 {
		return *word(a) == *word(b)
	}
	return bytes.Equal(a, b)
}
