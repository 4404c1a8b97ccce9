package main

import (
	"context"
	"fmt"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// The benchmark's rules.
const (
	updatesPerWord = 4
	lookAhead      = 1024 // updates that a rank may have drawn and that are not yet applied
)

// A table has 2^bits words, and each rank holds a run of them.
type table struct {
	comm   *comm.Comm
	window *rma.Window[uint64]
	bits   int
}

// newTable sets each word to its index. Every rank calls it, as it does update and verify.
func newTable(ctx context.Context, c *comm.Comm, bits int) (t *table, err error) {
	t = &table{comm: c, bits: bits}
	first := t.first(c.Rank())
	if t.window, err = rma.Allocate[uint64](ctx, c, t.first(c.Rank()+1)-first); err != nil {
		return nil, err
	}
	local := t.window.Local()
	for i := range local {
		local[i] = uint64(first + i)
	}
	return t, t.window.Fence(ctx)
}

// first is the index of a rank's first word.
func (t *table) first(rank int) int { return (rank<<t.bits + t.comm.Size() - 1) / t.comm.Size() }

// index is the word that v updates.
func (t *table) index(v uint64) int { return int(v & (1<<t.bits - 1)) }

// A bucket holds the updates that are bound for one rank.
type bucket struct {
	first   int // of that rank's words
	offsets []int
	values  []uint64
}

// update applies this rank's stretch of the stream, and waits for the others'.
func (t *table) update(ctx context.Context) error {
	buckets := make([]bucket, t.comm.Size())
	for rank := range buckets {
		buckets[rank].first = t.first(rank)
	}
	v := nth(updatesPerWord * t.first(t.comm.Rank()))
	for left := updatesPerWord * len(t.window.Local()); left > 0; left -= lookAhead {
		for range min(left, lookAhead) {
			v = next(v)
			i := t.index(v)
			b := &buckets[i*len(buckets)>>t.bits]
			b.offsets, b.values = append(b.offsets, i-b.first), append(b.values, v)
		}
		for rank := range buckets {
			b := &buckets[rank]
			if err := t.window.AccumulateIndexed(ctx, rank, b.offsets, b.values, reduce.Xor); err != nil {
				return err
			}
			b.offsets, b.values = b.offsets[:0], b.values[:0]
		}
		// Updates that are still on their way count against the limit.
		if err := t.window.FlushAll(ctx); err != nil {
			return err
		}
	}
	return t.window.Fence(ctx)
}

// verify applies every update again, which must restore the table. A second call
// of update would cancel its own mistakes too. So each rank walks the whole stream
// from its start, and changes its own words by plain stores.
func (t *table) verify(ctx context.Context) error {
	local, first := t.window.Local(), t.first(t.comm.Rank())
	v := uint64(1)
	for range updatesPerWord << t.bits {
		v = next(v)
		if i := t.index(v) - first; i >= 0 && i < len(local) {
			local[i] ^= v
		}
	}
	wrong := []int{0}
	for i, word := range local {
		if word != uint64(first+i) {
			wrong[0]++
		}
	}
	if err := comm.Allreduce(ctx, t.comm, wrong, wrong, reduce.Sum); err != nil {
		return err
	}
	if wrong[0] > 0 {
		return fmt.Errorf("%d of %d words are wrong", wrong[0], 1<<t.bits)
	}
	return nil
}
