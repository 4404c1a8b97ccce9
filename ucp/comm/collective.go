package comm

import (
	"context"
	"unsafe"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/group"
	"github.com/oriel-hpc/oriel/internal/kernel"
)

// collective runs body while no other collective is under way on c.
func (c *Comm) collective(ctx context.Context, kind group.Kind, body func() error) error {
	return c.call(ctx, kind.String(), func() error {
		err := c.group().Begin()
		if err == nil {
			err = body()
			c.group().End()
		}
		return err
	})
}

// callOf describes a collective on n elements a rank.
func callOf[T any](kind group.Kind, n int) (group.Call, error) {
	size := int(unsafe.Sizeof(*new(T)))
	return group.Call{Kind: kind, Elem: kernel.KindOf[T](), ElemSize: size, Bytes: n * size}, kernel.PointerFree[T]()
}

// Barrier returns once every rank has called it. It flushes no window.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.collective(ctx, group.Barrier, func() error { return c.group().Barrier(ctx, group.Barrier) })
}

// Allgather fills dst with every rank's src, in the order of the ranks. Dst has
// Size times as many elements as src, which may be the caller's own part of it.
func Allgather[T any](ctx context.Context, c *Comm, dst, src []T) error {
	return c.collective(ctx, group.Allgather, func() error {
		call, err := callOf[T](group.Allgather, len(src))
		if err == nil && len(dst) != c.Size()*len(src) {
			err = fault.Invalid("dst has %d elements, and %d ranks of %d need %d", len(dst), c.Size(), len(src), c.Size()*len(src))
		}
		if err != nil {
			return c.group().Vote(ctx, group.Allgather, err) // so that the others do not wait
		}
		return c.group().Allgather(ctx, call, kernel.Bytes(dst), kernel.Bytes(src))
	})
}
