package main

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// A slot is two words of the window: a key, or zero while free, and its count.
const (
	keyWord = iota
	countWord
	slotWords
)

// A table counts keys. Its slots are spread evenly over the ranks, and any
// goroutine of any rank may add to it at any time.
type table struct {
	window         *rma.Window[uint64]
	ranks, perRank int
}

// newTable makes a table of at least that many slots. Every rank calls it.
func newTable(ctx context.Context, c *comm.Comm, slots int) (*table, error) {
	perRank := (slots + c.Size() - 1) / c.Size()
	window, err := rma.Allocate[uint64](ctx, c, perRank*slotWords)
	if err != nil {
		return nil, err
	}
	return &table{window, c.Size(), perRank}, nil
}

// add counts a key, which is not zero. The rank that holds it takes no part.
func (t *table) add(ctx context.Context, key uint64) error {
	slots := t.ranks * t.perRank
	home := int(rand.NewPCG(key, key).Uint64() % uint64(slots)) // a hash that all ranks agree on
	for probe := range slots {
		slot := (home + probe) % slots
		rank, offset := slot/t.perRank, slot%t.perRank*slotWords
		// Of all who race for a free slot one wins, and the others see its key.
		found, err := t.window.CompareAndSwap(ctx, rank, offset+keyWord, 0, key)
		if err != nil {
			return err
		}
		if found == 0 || found == key {
			return t.window.Accumulate(ctx, rank, offset+countWord, []uint64{1}, reduce.Sum)
		}
	}
	return errors.New("the table is full")
}

type entry struct{ key, count uint64 }

// entries reads the whole table. A fence must lie between it and any add.
func (t *table) entries(ctx context.Context) ([]entry, error) {
	var entries []entry
	words := make([]uint64, t.perRank*slotWords)
	for rank := range t.ranks {
		if err := t.window.Get(ctx, rank, 0, words); err != nil {
			return nil, err
		}
		for slot := words; len(slot) > 0; slot = slot[slotWords:] {
			if slot[keyWord] != 0 {
				entries = append(entries, entry{slot[keyWord], slot[countWord]})
			}
		}
	}
	return entries, nil
}
