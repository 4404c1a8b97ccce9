// Rank plays the parts that the tests of oriel run need, chosen by its argument.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/launch"
	"github.com/oriel-hpc/oriel/internal/race"
)

var ctx = context.Background()

func main() {
	log.SetFlags(0)
	part := os.Args[1]
	switch part {
	case "race":
		fmt.Println(race.Enabled)
	case "cycle":
		cycle()
	case "join":
		check(join().Close())
	case "child":
		out, _ := exec.Command(os.Args[0], "join").CombinedOutput()
		fmt.Printf("%s", out)
		check(join().Close())
	case "stay":
		join()
		signal.Ignore(syscall.SIGTERM, syscall.SIGPIPE)
		fmt.Println(os.Getpid())
		time.Sleep(time.Minute)
	case "signals":
		signals := make(chan os.Signal, 8)
		signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
			syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGCONT)
		fmt.Println(os.Getpid())
		for sig := range signals {
			fmt.Println(sig)
		}
	default:
		fail(part)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func join() launch.Job {
	job, err := launch.Join(ctx, config.Salvage(nil))
	check(err)
	check(job.Publish(ctx, token(job.Identity()), 0))
	return job
}

func token(id launch.Identity) []byte {
	return fmt.Appendf(nil, "%d %d %x", id.Rank, id.Job, id.Secret)
}

func descriptors() int {

	entries, err := os.ReadDir("/dev/fd")
	check(err)
	return len(entries)
}

// cycle checks that successive jobs are distinct, in step and leave nothing.
func cycle() {
	check(join().Close())
	before := descriptors()
	seen := make(map[uint64]bool)
	for range 1000 {
		job := join()
		job.Watch(func(n launch.Notice) { log.Fatal("unexpected notice: ", n) })
		next := job.Identity()
		next.Rank = (next.Rank + 1) % next.Size
		got, err := job.Address(ctx, next.Rank)
		check(err)
		if seen[next.Job] || !bytes.Equal(got, token(next)) {
			check(errors.New("the ranks are out of step"))
		}
		seen[next.Job] = true
		check(job.Close())
	}
	check(goleak.Find())
	fmt.Println("leaked", descriptors()-before)
}

// fail has rank 1 end in the given way. The others print the notice and exit 9.
func fail(how string) {
	job := join()
	if job.Identity().Rank != 1 {
		notices := make(chan launch.Notice, 16)
		job.Watch(func(n launch.Notice) { notices <- n })
		fmt.Printf("%+v\n", <-notices)
		check(job.Close())
		if how != "abort-quietly" {
			os.Exit(9)
		}
		return
	}
	switch how {
	case "exit":
		os.Exit(3)
	case "return":
	case "kill":
		check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	case "abort-quietly":
		job.Abort("bad input")
	case "abort-slowly":
		job.Abort("bad input")
		time.Sleep(200 * time.Millisecond)
		os.Exit(4)
	case "abort-and-hang":
		job.Abort("bad input")
		time.Sleep(time.Minute)
	}
}
