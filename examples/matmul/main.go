// Matmul multiplies two distributed matrices in the manner of Global Arrays. Each
// rank claims a product of two tiles from a shared counter, gets the tiles and
// accumulates the result. No rank hands out work or serves data, so rank 0, which
// holds the counter, computes too.
//
//	oriel run -n 4 ./examples/matmul
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/oriel-hpc/oriel/ucp/comm"
)

const maxSize = 1 << 13

type options struct{ size, tile int }

func main() {
	log.SetFlags(0)
	log.SetPrefix("matmul: ")
	var o options
	flag.IntVar(&o.size, "size", 1024, "rows and columns of each matrix")
	flag.IntVar(&o.tile, "tile", 128, "rows and columns of a tile, at most")
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q", flag.Arg(0))
	}

	err := comm.Run(context.Background(), func(ctx context.Context, c *comm.Comm) error {
		return run(ctx, c, o, os.Stdout)
	})
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm, o options, out io.Writer) error {
	if o.size < 1 || o.size > maxSize || o.tile < 1 || o.tile > maxSize {
		return fmt.Errorf("want -size and -tile from 1 to %d", maxSize)
	}
	if o.size < c.Size() {
		return fmt.Errorf("%d ranks need a -size of at least %[1]d, for a row each", c.Size())
	}
	a, err := newMatrix(ctx, c, o.size, elementA)
	if err != nil {
		return err
	}
	b, err := newMatrix(ctx, c, o.size, elementB)
	if err != nil {
		return err
	}
	product, err := newMatrix(ctx, c, o.size, func(int, int) float64 { return 0 })
	if err != nil {
		return err
	}

	start := time.Now()
	claimed, err := multiply(ctx, c, product, a, b, min(o.tile, o.size))
	if err != nil {
		return err
	}
	took := time.Since(start)

	if err := check(product, c.Rank()); err != nil {
		return err
	}
	// A rank gets here only if its rows are right.
	tiles := make([]int, c.Size())
	if err := comm.Gather(ctx, c, 0, tiles, []int{claimed}); err != nil {
		return err
	}
	if n := float64(o.size); c.Rank() == 0 {
		fmt.Fprintf(out, "%dx%[1]d product is correct, %.2f GFLOP/s\n", o.size, 2*n*n*n/took.Seconds()/1e9)
		fmt.Fprintf(out, "tiles by rank: %v\n", tiles)
	}
	return errors.Join(a.window.Free(ctx), b.window.Free(ctx), product.window.Free(ctx))
}

// The factors hold small whole numbers, so that every sum is exact in any order.
// They are positive, so that a tile that is lost or added twice always shows.
func elementA(row, col int) float64 { return float64(1 + (3*row+5*col+row*col)%13) }
func elementB(row, col int) float64 { return float64(1 + (7*row+2*col+row*col)%11) }

// check tests a rank's rows of the product AB with a vector x: they must take x
// where A takes Bx. That is quick, and uses no tile and no transfer.
func check(product *matrix, rank int) error {
	n := product.size
	x := func(i int) float64 { return float64(1 + i) }
	bx := make([]float64, n)
	for i := range n {
		for j := range n {
			bx[i] += elementB(i, j) * x(j)
		}
	}
	local, first := product.window.Local(), product.firstRow(rank)
	for i := range len(local) / n {
		var got, want float64
		for j := range n {
			got += local[i*n+j] * x(j)
			want += elementA(first+i, j) * bx[j]
		}
		if got != want {
			return fmt.Errorf("row %d of the product is wrong: its weighted sum is %.0f in place of %.0f", first+i, got, want)
		}
	}
	return nil
}
