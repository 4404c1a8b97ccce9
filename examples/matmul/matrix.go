package main

import (
	"context"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// A matrix is square, and each rank holds a band of its rows.
type matrix struct {
	window      *rma.Window[float64]
	size, ranks int
}

// newMatrix returns once every rank has called it and filled in its band.
func newMatrix(ctx context.Context, c *comm.Comm, size int, element func(row, col int) float64) (m *matrix, err error) {
	m = &matrix{size: size, ranks: c.Size()}
	first, end := m.firstRow(c.Rank()), m.firstRow(c.Rank()+1)
	if m.window, err = rma.Allocate[float64](ctx, c, (end-first)*size); err != nil {
		return nil, err
	}
	local := m.window.Local()
	for i := range local {
		local[i] = element(first+i/size, i%size)
	}
	return m, m.window.Fence(ctx)
}

func (m *matrix) firstRow(rank int) int { return (rank*m.size + m.ranks - 1) / m.ranks }
func (m *matrix) owner(row int) int     { return row * m.ranks / m.size }

// A tile is a packed copy of a rectangle of a matrix. It may span several bands.
type tile struct {
	top, left, height, width int
	data                     []float64
}

func (m *matrix) get(ctx context.Context, t tile) error {
	return m.split(t, func(rank, offset int, data []float64, b rma.Block) error {
		return m.window.GetStrided(ctx, rank, offset, data, b)
	})
}

// add is atomic for each element, so ranks may add to one tile at once.
func (m *matrix) add(ctx context.Context, t tile) error {
	return m.split(t, func(rank, offset int, data []float64, b rma.Block) error {
		return m.window.AccumulateStrided(ctx, rank, offset, data, b, reduce.Sum)
	})
}

// split calls transfer for each rank's share of a tile.
func (m *matrix) split(t tile, transfer func(rank, offset int, data []float64, b rma.Block) error) error {
	for row, end := t.top, t.top+t.height; row < end; {
		rank := m.owner(row)
		rows := min(end, m.firstRow(rank+1)) - row
		b := rma.Block{Len: t.width, Rows: rma.Axis{Count: rows, Local: t.width, Target: m.size}}
		if err := transfer(rank, (row-m.firstRow(rank))*m.size+t.left, t.data[(row-t.top)*t.width:], b); err != nil {
			return err
		}
		row += rows
	}
	return nil
}
