// Ring passes a put round the ranks and checks it by an allreduce. It prints
// what that cost a rank, and so shows how a job scales.
//
//	oriel run -n 256 ./examples/ring
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"syscall"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

var peers = flag.Int("peers", 1, "how many of the following ranks each one puts to")

func main() {
	flag.Parse()
	if err := comm.Run(context.Background(), ring); err != nil {
		log.Fatal(err)
	}
}

func ring(ctx context.Context, c *comm.Comm) error {
	w, err := rma.Allocate[int](ctx, c, *peers)
	if err != nil {
		return err
	}
	rank, size := c.Rank(), c.Size()
	for i := range *peers {
		if err := w.Put(ctx, (rank+1+i)%size, i, []int{rank + 1}); err != nil {
			return err
		}
	}
	if err := w.Fence(ctx); err != nil {
		return err
	}
	sums := w.Local()
	if err := comm.Allreduce(ctx, c, sums, sums, reduce.Sum); err != nil {
		return err
	}
	for _, sum := range sums {
		if sum != size*(size+1)/2 {
			return fmt.Errorf("the puts of %d ranks add up to %d", size, sum)
		}
	}
	return errors.Join(report(ctx, c), w.Free(ctx))
}

// report prints the most that any rank has used.
func report(ctx context.Context, c *comm.Comm) error {
	var usage syscall.Rusage
	descriptors, err := os.ReadDir("/dev/fd")
	if err = errors.Join(err, syscall.Getrusage(syscall.RUSAGE_SELF, &usage)); err != nil {
		return err
	}
	if runtime.GOOS == "darwin" {
		usage.Maxrss /= 1024 // from bytes
	}
	most := []int64{usage.Maxrss, int64(len(descriptors))}
	if err := comm.Reduce(ctx, c, 0, most, most, reduce.Max); err != nil || c.Rank() != 0 {
		return err
	}
	fmt.Printf("ok: %d ranks, each with at most %.1f MiB resident and %d descriptors\n", c.Size(), float64(most[0])/1024, most[1])
	return nil
}
