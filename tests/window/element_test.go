package window

import (
	"context"
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// A particle has padding, and a size that is no power of two.
type particle struct {
	Position [3]float64
	Alive    bool
	Cell     struct{ X, Y int16 }
	Charge   complex64
}

func particles(seed, n int) []particle {
	s := make([]particle, n)
	for i := range s {
		s[i] = particle{Position: [3]float64{float64(seed), 0.5, float64(i)}, Alive: i%2 == 0, Charge: complex(1, float32(i))}
		s[i].Cell.Y = int16(i)
	}
	return s
}

func TestEveryKindHoldsStructs(t *testing.T) {
	const n = 30_000 // frames end inside elements
	eachExposure(t, n+1, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm, e exposure[particle]) {
		to, src, got := next(c), particles(c.Rank(), n), make([]particle, n)
		require.NoError(t, e.Put(ctx, to, e.base[to]+1, src))
		require.NoError(t, e.Get(ctx, to, e.base[to]+1, got))
		requireSame(t, src, got, "get")

		block := rma.Block{Len: 2, Rows: rma.Axis{Count: n / 3, Local: 2, Target: 3}}
		require.NoError(t, e.GetStrided(ctx, to, e.base[to]+1, got, block))
		for i, p := range got[:n/3*2] {
			require.True(t, src[i/2*3+i%2] == p, "element %d of a strided get", i)
		}
		require.ErrorIs(t, e.AccumulateStrided(ctx, to, e.base[to], src, block, reduce.Sum), status.ErrInvalid)
		require.ErrorIs(t, e.GetAccumulate(ctx, to, e.base[to], got, src, reduce.Sum), status.ErrInvalid)
		require.NoError(t, e.Fence(ctx))
		require.Zero(t, e.mine[0])
		requireSame(t, particles(previous(c), n), e.mine[1:], "load")
	})
}

func TestViewIsTheSameWindow(t *testing.T) {
	eachWindow(t, 3, 5, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64]) {
		floats, err := rma.View[float64](w)
		require.NoError(t, err)
		triples, err := rma.View[[3]byte](floats)
		require.NoError(t, err)
		to := next(c)
		require.Equal(t, 13, triples.Len(to), "lengths round down")
		require.Len(t, triples.Local(), 13)
		require.ErrorIs(t, triples.Put(ctx, to, 13, make([][3]byte, 1)), status.ErrOutOfRange)

		require.NoError(t, floats.Lock(ctx, to, rma.LockExclusive))
		got, err := w.TryLock(ctx, to, rma.LockShared)
		require.NoError(t, err)
		require.False(t, got, "views share their locks")
		store(ctx, t, w, to, 4, math.Float64bits(1.5))
		require.NoError(t, floats.Accumulate(ctx, to, 4, []float64{2}, reduce.Sum))
		store(ctx, t, triples, to, 1, [3]byte{1, 2, 3})
		require.NoError(t, triples.Unlock(ctx, to))
		require.NoError(t, c.Barrier(ctx))
		require.Equal(t, []uint64{binary.NativeEndian.Uint64([]byte{0, 0, 0, 1, 2, 3, 0, 0}), 0, 0, 0, math.Float64bits(3.5)}, w.Local())

		other := open[uint64](ctx, t, c, allocated, 1)
		view, err := rma.View[int32](other)
		require.NoError(t, err)
		require.NoError(t, view.Free(ctx))
		require.ErrorIs(t, other.Put(ctx, to, 0, []uint64{1}), status.ErrClosed, "freeing a view frees all")
		_, err = rma.View[byte](other)
		require.ErrorIs(t, err, status.ErrClosed)
	})
}

// makeEach tries each way to make a window of E, and returns the errors.
func makeEach[E any](ctx context.Context, c *comm.Comm, n int) map[kind]error {
	errs := map[kind]error{}
	_, errs[allocated] = rma.Allocate[E](ctx, c, n)
	_, errs[contiguous] = rma.AllocateShared[E](ctx, c, n)
	_, errs[created] = rma.Create(ctx, c, make([]E, n))
	_, errs[attached] = rma.CreateDynamic[E](ctx, c)
	return errs
}

func requireRefusedByName[E any](ctx context.Context, t *jobtest.T, c *comm.Comm, w *rma.Window[uint64], names ...string) {
	errs := makeEach[E](ctx, c, 1)
	_, errs["view"] = rma.View[E](w)
	for k, err := range errs {
		require.ErrorIs(t, err, status.ErrInvalid, k)
		for _, name := range names {
			require.ErrorContains(t, err, name, k)
		}
	}
}

func TestBadElementTypesAreRefused(t *testing.T) {
	type labelled struct {
		Weight float64
		Parts  [2]struct{ Label string }
	}
	jobtest.Run(t, 3, mixed(), func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		w := open[uint64](ctx, t, c, allocated, 8)
		requireRefusedByName[labelled](ctx, t, c, w, "labelled", ".Parts[0].Label")
		requireRefusedByName[*int](ctx, t, c, w, "*int")
		requireRefusedByName[[]byte](ctx, t, c, w, "[]uint8")
		requireRefusedByName[map[int]int](ctx, t, c, w, "map[int]int")
		requireRefusedByName[error](ctx, t, c, w, "error")
		require.NoError(t, w.Free(ctx))

		// The sizes in bytes agree, and those of the elements do not.
		var errs map[kind]error
		if c.Rank() == 1 {
			errs = makeEach[uint32](ctx, c, 2)
		} else {
			errs = makeEach[uint64](ctx, c, 1)
		}
		for k, err := range errs {
			require.ErrorIs(t, err, status.ErrMismatch, k)
		}
	})
}
