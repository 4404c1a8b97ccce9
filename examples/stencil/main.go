// Stencil solves the heat equation on a square plate that is cut into a grid of
// blocks, one for each rank. Neighbours put their edges into each other's halos,
// and synchronise by fence, by post and start, or by notification. The result
// must have the same bits as a serial run's.
//
//	oriel run -n 6 ./examples/stencil -png heat.png
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/oriel-hpc/oriel/ucp/comm"
)

const (
	maxSize  = 1 << 13
	maxSteps = 1 << 24
)

type options struct {
	size, steps int
	sync, png   string
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("stencil: ")
	var o options
	flag.IntVar(&o.size, "size", 512, "cells along each side of the plate")
	flag.IntVar(&o.steps, "steps", 500, "time steps")
	flag.StringVar(&o.sync, "sync", "all", "how neighbours synchronise: fence, post, notify, or all in turn")
	flag.StringVar(&o.png, "png", "", "write a picture of the result to this `file`")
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
	chosen := slices.DeleteFunc(slices.Clone(methods), func(m method) bool {
		return !strings.EqualFold(o.sync, m.name) && !strings.EqualFold(o.sync, "all")
	})
	g := newGrid(o.size, c.Size())
	switch {
	case o.size < 1 || o.size > maxSize || o.steps < 1 || o.steps > maxSteps:
		return fmt.Errorf("want -size from 1 to %d and -steps from 1 to %d", maxSize, maxSteps)
	case len(chosen) == 0:
		return fmt.Errorf("-sync %q: want fence, post, notify or all", o.sync)
	case o.size < g.cols:
		return fmt.Errorf("a grid of %dx%d ranks needs a -size of at least %d", g.rows, g.cols, g.cols)
	}

	var want []float64
	if c.Rank() == 0 {
		want = serial(o.size, o.steps)
	}
	for _, m := range chosen {
		got, took, err := solve(ctx, c, g, m, o.steps)
		if err == nil {
			err = check(got, want, o.size)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		if c.Rank() == 0 {
			fmt.Fprintf(out, "%-6s  %dx%[2]d cells on %dx%d ranks, %v a step, bit-equal to a serial run\n",
				m.name, o.size, g.rows, g.cols, (took / time.Duration(o.steps)).Round(100*time.Nanosecond))
		}
	}
	if c.Rank() != 0 || o.png == "" {
		return nil
	}
	return writePNG(o.png, want, o.size)
}
