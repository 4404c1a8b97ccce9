package main

import (
	"context"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// multiply adds a times b to product, in tiles of at most side rows and columns.
// Every rank calls it, and learns how many products of tiles it has claimed.
func multiply(ctx context.Context, c *comm.Comm, product, a, b *matrix, side int) (claimed int, err error) {
	counter, err := rma.Allocate[int](ctx, c, 1) // only rank 0's is used
	if err != nil {
		return 0, err
	}
	n := product.size
	across := (n + side - 1) / side
	tileAt := func(i, j int, data []float64) tile {
		return tile{i * side, j * side, min(side, n-i*side), min(side, n-j*side), data}
	}
	bufA, bufB, bufP := make([]float64, side*side), make([]float64, side*side), make([]float64, side*side)
	for ; ; claimed++ {
		task, err := counter.FetchAndOp(ctx, 0, 0, 1, reduce.Sum)
		if err != nil {
			return 0, err
		}
		if task >= across*across*across {
			break
		}
		i, j, k := task/across/across, task/across%across, task%across
		ta, tb, tp := tileAt(i, k, bufA), tileAt(k, j, bufB), tileAt(i, j, bufP)
		if err := a.get(ctx, ta); err != nil {
			return 0, err
		}
		if err := b.get(ctx, tb); err != nil {
			return 0, err
		}
		multiplyTiles(tp, ta, tb)
		if err := product.add(ctx, tp); err != nil {
			return 0, err
		}
	}
	// Once the fence returns, every rank's additions are visible.
	if err := product.window.Fence(ctx); err != nil {
		return 0, err
	}
	return claimed, counter.Free(ctx)
}

// multiplyTiles is where a real program would call a BLAS.
func multiplyTiles(product, a, b tile) {
	clear(product.data)
	for i := range a.height {
		sums := product.data[i*b.width:][:b.width]
		for k, factor := range a.data[i*a.width:][:a.width] {
			for j, v := range b.data[k*b.width:][:len(sums)] {
				sums[j] += factor * v
			}
		}
	}
}
