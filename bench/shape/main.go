//go:build unix

// Shape shows how Oriel's speed changes with size, goroutines, thread level and
// load. Each check prints a table and a verdict, and one that fails makes the
// exit status 1. It needs a quiet machine.
//
//	go build -o bin/ ./tools/oriel ./bench/shape
//	bin/oriel run -n 2 bin/shape [-transport shm|tcp] [CHECK...]
//
// With no CHECK, all are run:
//
//	sizes       from 8 B to 64 MiB, no doubling more than triples the time
//	goroutines  8 and 64 on one window get 80% of the total put rate of 2
//	levels      single and serialized are no slower than multiple, within 10%
//	idle        a rank that waits 2 s in a barrier uses under 40 ms of CPU
//	busy        the median atomic on a computing target takes under 50 ms; always on tcp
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
	"text/tabwriter"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

const origin, target = 0, 1

// A check runs on both ranks, and writes rows of cells that end in tabs. Only
// the origin's table and verdict count.
type check struct {
	name, claim string
	transport   string // if it has only one
	run         func(ctx context.Context, j job, table io.Writer) (ok bool)
}

var checks = []check{
	{name: "sizes", claim: "no doubling more than triples the time", run: sizes},
	{name: "goroutines", claim: "8 and 64 goroutines get 80% of the rate of 2", run: goroutines},
	{name: "levels", claim: "single and serialized are within 10% of multiple, or faster", run: levels},
	{name: "idle", claim: "waiting 2 s in a barrier takes under 40 ms of CPU", run: idle},
	{name: "busy", claim: "with 1 computing goroutine a P, the median is under 50 ms", transport: "tcp", run: busy},
}

// A job is this rank's membership, at one level and on one transport.
type job struct {
	*comm.Comm
	transport string
}

func join(ctx context.Context, transport string, level threadmode.Level) job {
	c := need(comm.Init(ctx, ucp.WithSetting("TLS", transport+",self"), ucp.WithThreadLevel(level)))
	if c.Size() != 2 {
		log.Fatalf("the job has %d ranks and needs 2: start it with oriel run -n 2", c.Size())
	}
	return job{c, transport}
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("shape: ")
	transport := flag.String("transport", "shm", "shm or tcp")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: oriel run -n 2 shape [-transport shm|tcp] [CHECK...]")
		for _, c := range checks {
			fmt.Fprintf(os.Stderr, "  %-11s %s\n", c.name, c.claim)
		}
	}
	flag.Parse()
	ok := true
	for _, c := range choose(flag.Args()) {
		if c.transport == "" {
			c.transport = *transport
		}
		ok = c.report(context.Background()) && ok
	}
	if !ok {
		os.Exit(1)
	}
}

func choose(names []string) []check {
	if len(names) == 0 {
		return checks
	}
	var chosen []check
	for _, name := range names {
		i := slices.IndexFunc(checks, func(c check) bool { return strings.EqualFold(c.name, strings.TrimSpace(name)) })
		if i < 0 {
			log.Fatalf("check %q: want sizes, goroutines, levels, idle or busy, after any flags", name)
		}
		chosen = append(chosen, checks[i])
	}
	return chosen
}

func (c check) report(ctx context.Context) bool {
	j := join(ctx, c.transport, threadmode.LevelMultiple)
	defer func() { must(j.Close(ctx)) }()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	if j.Rank() != origin {
		c.run(ctx, j, io.Discard)
		return true
	}
	fmt.Printf("%s on %s\n", c.name, c.transport)
	ok := c.run(ctx, j, table)
	must(table.Flush())
	verdict := "FAIL"
	if ok {
		verdict = "ok"
	}
	fmt.Printf("%s: %s\n\n", verdict, c.claim)
	return ok
}

// must ends the rank, and so the job: no figure means anything after an error.
func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func need[T any](v T, err error) T {
	must(err)
	return v
}
