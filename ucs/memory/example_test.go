package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/memory"
)

// check stands for a program's own handling of errors.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A segment keeps its contents after the window over it has gone.
func ExampleAllocate() {
	check(comm.RunLocal(context.Background(), 2, func(ctx context.Context, c *comm.Comm) error {
		segment, err := memory.Allocate(5)
		check(err)
		w, err := rma.Create(ctx, c, segment.Bytes())
		check(err)
		if c.Rank() == 1 {
			check(w.Put(ctx, 0, 0, []byte("hello")))
		}
		check(w.Free(ctx))
		if c.Rank() == 0 {
			fmt.Printf("%s\n", segment.Bytes())
		}
		return segment.Close()
	}))
	// Output: hello
}
