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

// Ranks pass a value round a ring. With Send and then Recv, large messages
// would leave each waiting for the next.
func ExampleSendRecv() {
	err := comm.RunLocal(context.Background(), 3, func(ctx context.Context, c *comm.Comm) error {
		left, right := (c.Rank()+c.Size()-1)%c.Size(), (c.Rank()+1)%c.Size()
		buf := []int{c.Rank()}
		_, err := comm.SendRecv(ctx, c, right, 0, buf, left, 0, buf)
		if c.Rank() == 0 {
			fmt.Println(buf)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [2]
}

// A probe tells how large a buffer the message needs.
func ExampleProbe() {
	err := comm.RunLocal(context.Background(), 2, func(ctx context.Context, c *comm.Comm) error {
		if c.Rank() == 1 {
			return comm.Send(ctx, c, 0, 0, []int32{2, 3, 5, 7})
		}
		next, err := comm.Probe[int32](ctx, c, comm.AnySource, comm.AnyTag)
		if err != nil {
			return err
		}
		primes := make([]int32, next.Count)
		_, err = comm.Recv(ctx, c, next.Source, next.Tag, primes)
		fmt.Println(primes)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [2 3 5 7]
}

func ExampleAllreduceAsync() {
	err := comm.RunLocal(context.Background(), 3, func(ctx context.Context, c *comm.Comm) error {
		residual := []float64{float64(c.Rank()) / 4}
		request, err := comm.AllreduceAsync(ctx, c, residual, residual, reduce.Max)
		if err != nil {
			return err
		}
		// Work that does not touch residual goes here.
		err = request.Wait(ctx)
		if c.Rank() == 0 {
			fmt.Println(residual)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0.5]
}

// Ranks first tell each other their lengths.
func ExampleAllgatherUneven() {
	err := comm.RunLocal(context.Background(), 3, func(ctx context.Context, c *comm.Comm) error {
		mine := []byte([]string{"one ", "two ", "three"}[c.Rank()])
		counts := make([]int, c.Size())
		if err := comm.Allgather(ctx, c, counts, []int{len(mine)}); err != nil {
			return err
		}
		total := 0
		for _, n := range counts {
			total += n
		}
		all := make([]byte, total)
		err := comm.AllgatherUneven(ctx, c, all, mine, counts)
		if c.Rank() == 0 {
			fmt.Printf("%s\n", all)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: one two three
}
