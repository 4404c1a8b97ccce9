package comm_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/reduce"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// Under "oriel run -n 4" this prints 4. Without a launcher the job has one rank.
func ExampleInit() {
	ctx := context.Background()
	c, err := comm.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Size())
	if err := c.Close(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: 1
}

func ExampleRecv() {
	err := comm.RunLocal(context.Background(), 2, func(ctx context.Context, c *comm.Comm) error {
		if c.Rank() == 1 {
			return comm.Send(ctx, c, 0, 7, []float64{1.5, 2.5})
		}
		buf := make([]float64, 10)
		got, err := comm.Recv(ctx, c, comm.AnySource, comm.AnyTag, buf)
		if err == nil {
			fmt.Println(buf[:got.Count], "from rank", got.Source, "with tag", got.Tag)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1.5 2.5] from rank 1 with tag 7
}

func ExampleAllreduce() {
	err := comm.RunLocal(context.Background(), 4, func(ctx context.Context, c *comm.Comm) error {
		sums := []int{1, c.Rank()}
		err := comm.Allreduce(ctx, c, sums, sums, reduce.Sum)
		if c.Rank() == 0 {
			fmt.Println(sums)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [4 6]
}

func ExampleBroadcast_mismatch() {
	err := comm.RunLocal(context.Background(), 2, func(ctx context.Context, c *comm.Comm) error {
		err := comm.Broadcast(ctx, c, 0, make([]int32, 1+c.Rank()))
		if c.Rank() == 0 && errors.Is(err, status.ErrMismatch) {
			fmt.Println(err)
		}
		return c.Barrier(ctx) // c is still usable
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// broadcast: mismatch: the ranks' calls differ: rank 0 passed 4 bytes but rank 1 passed 8 bytes: all ranks must pass the same length
}

func ExampleComm_Split() {
	err := comm.RunLocal(context.Background(), 5, func(ctx context.Context, c *comm.Comm) error {
		half, err := c.Split(ctx, c.Rank()%2, -c.Rank())
		if err != nil {
			return err
		}
		members := make([]int, half.Size())
		err = comm.Allgather(ctx, half, members, []int{c.Rank()})
		if c.Rank() == 0 {
			fmt.Println(members)
		}
		return errors.Join(err, half.Close(ctx))
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [4 2 0]
}
