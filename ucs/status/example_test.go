package status_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// A sentinel tells the kind of failure, and an Error which rank it concerns.
func Example() {
	err := comm.RunLocal(context.Background(), 2, func(ctx context.Context, c *comm.Comm) error {
		w, err := rma.Allocate[int](ctx, c, 4)
		if err != nil {
			return err
		}
		if c.Rank() == 0 {
			err := w.Put(ctx, 1, 3, []int{1, 2})
			fmt.Println(err)
			fmt.Println(errors.Is(err, status.ErrOutOfRange))
			if e, ok := errors.AsType[*status.Error](err); ok {
				fmt.Println(e.Op, e.Rank)
			}
		}
		return w.Free(ctx)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// put: rank 1: out of range: 2 elements at offset 3, and the target has 4
	// true
	// put 1
}
