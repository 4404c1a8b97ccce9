package threadmode_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

// With the check on, a call from a second goroutine breaks the promise of LevelSingle.
func Example() {
	err := comm.RunLocal(context.Background(), 1, func(ctx context.Context, c *comm.Comm) error {
		result := make(chan error)
		go func() { result <- c.Barrier(ctx) }()
		fmt.Println(errors.Is(<-result, threadmode.ErrViolation))
		return nil
	}, ucp.WithThreadLevel(threadmode.LevelSingle), ucp.WithSetting("THREAD_CHECK", "y"))
	if err != nil {
		log.Fatal(err)
	}
	// Output: true
}

func ExampleParseLevel() {
	level, err := threadmode.ParseLevel("MPI_THREAD_FUNNELED")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(level, level.Mode())
	// Output: funneled serialized
}
