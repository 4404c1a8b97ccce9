package main

import "github.com/oriel-hpc/oriel/ucp/rma"

// A grid cuts the plate among rows by cols ranks, which are numbered by rows.
type grid struct{ size, rows, cols int }

// newGrid is as near to square as the count of ranks allows, with rows <= cols.
func newGrid(size, ranks int) grid {
	rows := 1
	for n := 2; n*n <= ranks; n++ {
		if ranks%n == 0 {
			rows = n
		}
	}
	return grid{size, rows, ranks / rows}
}

func (g grid) block(rank int) block {
	row, col := rank/g.cols, rank%g.cols
	top, left := row*g.size/g.rows, col*g.size/g.cols
	return block{top, left, (row+1)*g.size/g.rows - top, (col+1)*g.size/g.cols - left}
}

// An edge is a row or column of one block, and its place in a neighbour's halo.
type edge struct {
	rank     int // the neighbour
	from, to int // the first cell, here and there
	shape    rma.Block
}

func (g grid) edges(rank int) []edge {
	var edges []edge
	b := g.block(rank)
	row := rma.Block{Len: b.width}
	column := func(to block) rma.Block {
		return rma.Block{Len: 1, Rows: rma.Axis{Count: b.height, Local: b.stride(), Target: to.stride()}}
	}
	if up := rank - g.cols; b.top > 0 {
		to := g.block(up)
		edges = append(edges, edge{up, b.at(0, 0), to.at(to.height, 0), row})
	}
	if down := rank + g.cols; b.top+b.height < g.size {
		to := g.block(down)
		edges = append(edges, edge{down, b.at(b.height-1, 0), to.at(-1, 0), row})
	}
	if left := rank - 1; b.left > 0 {
		to := g.block(left)
		edges = append(edges, edge{left, b.at(0, 0), to.at(0, to.width), column(to)})
	}
	if right := rank + 1; b.left+b.width < g.size {
		to := g.block(right)
		edges = append(edges, edge{right, b.at(0, b.width-1), to.at(0, -1), column(to)})
	}
	return edges
}
