package hosts

import (
	"bytes"
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// large is past a ring's size, and so past the least that cross-memory copy takes.
const large = 1<<20 + 3

// pattern returns n bytes that differ by seed. Their period is odd, so that a
// piece which lands a page or a ring away shows.
func pattern(seed, n int) []byte {
	period := fmt.Appendf(nil, "%061d", seed)
	for i := range period {
		period[i] += byte(4 * i)
	}
	return bytes.Repeat(period, n/len(period)+1)[:n]
}

func (r *rank) next() int     { return (r.id + 1) % r.size }
func (r *rank) previous() int { return (r.id + r.size - 1) % r.size }

// transfer fills the next rank's part of w, and checks it from both sides.
func (r *rank) transfer(w *rma.Window[byte], round int) {
	n := len(w.Local())
	sent, got := pattern(round*r.size+r.id, n), make([]byte, n)
	require.NoError(r, w.Put(r.ctx, r.next(), 0, sent))
	require.NoError(r, w.Fence(r.ctx))
	require.True(r, bytes.Equal(pattern(round*r.size+r.previous(), n), w.Local()), "what was put")
	require.NoError(r, w.Get(r.ctx, r.next(), 0, got))
	require.True(r, bytes.Equal(sent, got), "what was got")
	require.NoError(r, w.Fence(r.ctx))
}

func (r *rank) create(c *comm.Comm) *rma.Window[byte] {
	w, err := rma.Create(r.ctx, c, make([]byte, large))
	require.NoError(r, err)
	return w
}

func (r *rank) allocate(c *comm.Comm) *rma.Window[byte] {
	w, err := rma.Allocate[byte](r.ctx, c, large)
	require.NoError(r, err)
	return w
}

// work uses both kinds of window and a collective, and checks what carried them.
func (r *rank) work(c *comm.Comm, transport string, round int) {
	for _, w := range []*rma.Window[byte]{r.allocate(c), r.create(c)} {
		r.transfer(w, round)
		require.NoError(r, w.Free(r.ctx))
	}
	var sum [1]int
	require.NoError(r, comm.Allreduce(r.ctx, c, sum[:], []int{r.id + 1}, reduce.Sum))
	require.Equal(r, r.size*(r.size+1)/2, sum[0])
	ep, err := c.Endpoint(r.ctx, r.next())
	require.NoError(r, err)
	require.Equal(r, transport, ep.Transport())
}

// gather returns every rank's value.
func gather[T any](r *rank, c *comm.Comm, mine T) []T {
	all := make([]T, r.size)
	require.NoError(r, comm.Allgather(r.ctx, c, all, []T{mine}))
	return all
}
