// Gups runs the updates of HPC Challenge's RandomAccess benchmark: it XORs a
// stream of random words into a table that is spread over the ranks, four for each
// word of the table. The benchmark lets 1% of the table end up wrong. Accumulates
// are atomic, so this program allows no error.
//
//	oriel run -n 2 ./examples/gups
//	ORIEL_TLS=tcp ORIEL_NET_DEVICES=lo oriel run -n 2 ./examples/gups
//
// An official result needs a table of about half of all memory: see -bits.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/oriel-hpc/oriel/ucp/comm"
)

const maxBits = 36

type options struct{ bits int }

func main() {
	log.SetFlags(0)
	log.SetPrefix("gups: ")
	var o options
	flag.IntVar(&o.bits, "bits", 22, "the whole table has 2^bits words of 8 bytes")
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
	if o.bits < 1 || o.bits > maxBits {
		return fmt.Errorf("want -bits from 1 to %d", maxBits)
	}
	if 1<<o.bits < c.Size() {
		return fmt.Errorf("-bits %d gives %d words, too few for %d ranks", o.bits, 1<<o.bits, c.Size())
	}
	t, err := newTable(ctx, c, o.bits)
	if err != nil {
		return err
	}
	start := time.Now()
	if err := t.update(ctx); err != nil {
		return err
	}
	took := time.Since(start)
	if err := t.verify(ctx); err != nil {
		return err
	}

	if c.Rank() == 0 {
		peer, err := c.Endpoint(ctx, c.Size()-1)
		if err != nil {
			return err
		}
		updates := updatesPerWord << o.bits
		fmt.Fprintf(out, "%d updates of 2^%d words by %d ranks, no errors\n", updates, o.bits, c.Size())
		fmt.Fprintf(out, "%.4f GUP/s, transport %s\n", float64(updates)/took.Seconds()/1e9, peer.Transport())
	}
	return t.window.Free(ctx)
}
