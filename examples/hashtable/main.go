// Hashtable fills a distributed hash table from several goroutines on every
// rank, all through one window, and checks that each key is stored once.
//
//	oriel run -n 4 ./examples/hashtable
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

const (
	copies        = 2 // times that each key is added
	maxKeys       = 1 << 24
	maxGoroutines = 1 << 10
)

var (
	keys       = flag.Int("keys", 50_000, "distinct keys in the whole job")
	goroutines = flag.Int("goroutines", 4, "goroutines on each rank")
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("hashtable: ")
	flag.Parse()
	if *keys < 1 || *keys > maxKeys || *goroutines < 1 || *goroutines > maxGoroutines || flag.NArg() > 0 {
		log.Fatalf("want -keys from 1 to %d, -goroutines from 1 to %d, and no other argument", maxKeys, maxGoroutines)
	}

	if err := comm.Run(context.Background(), run, ucp.WithThreadLevel(threadmode.LevelMultiple)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm) error {
	t, err := newTable(ctx, c, *keys*2) // half full, so that many keys collide
	if err != nil {
		return err
	}
	start := time.Now()
	if err := fill(ctx, c, t); err != nil {
		return err
	}
	// Once the fence returns, every rank's additions are visible.
	if err := t.window.Fence(ctx); err != nil {
		return err
	}
	took := time.Since(start)

	if c.Rank() == 0 {
		if err := check(ctx, t); err != nil {
			return err
		}
		peer, err := c.Endpoint(ctx, c.Size()-1)
		if err != nil {
			return err
		}
		fmt.Printf("%d keys, each stored once, by %d ranks of %d goroutines\n", *keys, c.Size(), *goroutines)
		fmt.Printf("%.0f inserts/s, thread mode %v, transport %s\n",
			float64(*keys*copies)/took.Seconds(), c.Worker().Mode(), peer.Transport())
	}
	return t.window.Free(ctx)
}

// fill adds this rank's share of the keys, which count from 1. They are dealt
// round the ranks, so that the copies of a key race from different ones.
func fill(ctx context.Context, c *comm.Comm, t *table) error {
	var wg sync.WaitGroup
	errs := make([]error, *goroutines)
	for g := range errs {
		wg.Go(func() {
			for i := g*c.Size() + c.Rank(); i < *keys*copies; i += *goroutines * c.Size() {
				if err := t.add(ctx, uint64(1+i/copies)); err != nil {
					errs[g] = err
					return
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// check requires one entry for each key, which has counted every copy.
func check(ctx context.Context, t *table) error {
	entries, err := t.entries(ctx)
	if err != nil {
		return err
	}
	if len(entries) != *keys {
		return fmt.Errorf("the table has %d entries for %d keys", len(entries), *keys)
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.key, b.key) })
	for i, got := range entries {
		if want := (entry{uint64(1 + i), copies}); got != want {
			return fmt.Errorf("found %+v in place of %+v", got, want)
		}
	}
	return nil
}
