package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/oriel-hpc/oriel/internal/launch/host"
	"github.com/oriel-hpc/oriel/internal/perf"
	"github.com/oriel-hpc/oriel/internal/perf/pair"
	"github.com/oriel-hpc/oriel/internal/perf/report"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

const perfHelp = `Time operations between two processes, and check the data afterwards. These are
ranks 0 and 1 of a job, which is started here if no launcher has, or a client
and a server. With no arguments and no launcher, print an overview.

A server takes -p and -c, and learns the test from its client. Without
ORIEL_SECRET, set to the same on both sides, it listens on loopback only.

A TEST measures what ucx_perftest's of that name does. A ping-pong's times are
halves of round trips. The median and p99 are those of all timed samples: a
sample is one iteration, or in a one-way test the mean of as many, up to 64, as
take about 1 us. The mean and the rates are of the whole run, to its last flush.
%s

A CASE uses a job's window of 16 MiB or its messages. It is NAME or NAME/BYTES,
with 8 bytes by default, and its figure is the median of five batches. Under a
launcher, no arguments means every case that the thread level allows.
%s`

const perfExamples = `  oriel perf                                  # an overview of this host
  oriel perf -t tag_lat,tag_bw --sizes 1:4m --plot tags.svg
  oriel perf -p 13337 -c 0                    # a server
  oriel perf localhost -t ucp_put_bw -s 64k -n 100000 -c 1    # its client
  oriel perf --format benchstat put/64 fetch_add
  ORIEL_TLS=tcp oriel run -n 2 oriel perf --format plain put/65536 fetch_add`

// perfFlags holds the flags as they were typed.
type perfFlags struct {
	tests, size, sizes, level, window, format, cpus, plot string
	iterations, warmup, outstanding, threads, port        int
	time, batch                                           time.Duration
	loopback, final, csv                                  bool

	// relayProgress has a rank tell its progress to the oriel perf that started it.
	relayProgress bool
	// overview keeps ranks that oriel perf started from running every case.
	overview bool
}

func newPerfCommand() *cobra.Command {
	var (
		f            perfFlags
		plan         *perfPlan
		tests, cases string
	)
	var testNames, caseNames []string
	for _, t := range pair.Tests {
		tests += fmt.Sprintf("\n  %-16s %s", t.Name, t.Summary)
		testNames = append(testNames, cobra.CompletionWithDesc(t.Name, t.Summary))
	}
	for _, c := range perf.All() {
		cases += fmt.Sprintf("\n  %-16v %s", c, c.Summary())
		caseNames = append(caseNames, cobra.CompletionWithDesc(c.Name(), c.Summary()))
	}
	cmd := &cobra.Command{
		Use:     "perf [flags] [CASE... | HOST -t TEST]",
		Short:   "Measure latency and bandwidth",
		Long:    fmt.Sprintf(perfHelp, tests, cases),
		Example: perfExamples,
		Args: func(cmd *cobra.Command, args []string) (err error) {
			plan, err = f.plan(cmd, args)
			return err
		},
		ValidArgsFunction: cobra.FixedCompletions(caseNames, cobra.ShellCompDirectiveNoFileComp),
		RunE:              func(cmd *cobra.Command, _ []string) error { return plan.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.tests, "test", "t", "", "run `TEST`, or several with commas between")
	flags.StringVarP(&f.size, "size", "s", "8", "`BYTES` in a message, such as 64k")
	flags.StringVar(&f.sizes, "sizes", "", "a `LIST` of sizes; MIN:MAX doubles, as in 1:4m")
	flags.IntVarP(&f.iterations, "iterations", "n", 0, "time `N` iterations (default: what fits --time)")
	flags.DurationVar(&f.time, "time", 0, "`TIME` for each figure (default 1s; 50ms if several)")
	flags.IntVarP(&f.warmup, "warmup", "w", 0, "run `N` iterations first (default: up to 10000)")
	flags.IntVarP(&f.outstanding, "outstanding", "O", 0, "keep up to `N` operations going (default 32; get: 1)")
	flags.IntVarP(&f.threads, "threads", "T", 1, "run `N` goroutines, each with a worker")
	flags.StringVarP(&f.level, "level", "M", "", "thread `MODE`: single (default for tests), funneled,\nserialized or multi (default for cases)")
	flags.StringVarP(&f.cpus, "cpus", "c", "", "run on a `LIST` of CPUs, such as 0,2-3")
	flags.IntVarP(&f.port, "port", "p", defaultPerfPort, "`PORT` to dial, or with no HOST serve on")
	flags.BoolVarP(&f.loopback, "loopback", "l", false, "run in one process, connected to itself")
	flags.BoolVarP(&f.final, "final", "f", false, "print final numbers only: no title or progress")
	flags.BoolVarP(&f.csv, "csv", "v", false, "the same as --format csv")
	flags.StringVar(&f.format, "format", "table", "`FORMAT`: table, csv, json, benchstat, or plain for\nNAME NANOSECONDS")
	flags.StringVar(&f.plot, "plot", "", "draw latency and bandwidth curves in `FILE.svg`")
	flags.StringVar(&f.window, "window", "allocate", "`HOW` cases get their window: allocate, or create on\na Go slice")
	flags.DurationVar(&f.batch, "batch", perf.DefaultBatch, "least `TIME` for a case's batch")
	flags.BoolVar(&f.relayProgress, "relay-progress", false, "")
	flags.BoolVar(&f.overview, "overview", false, "")

	// These fail only for a flag that does not exist.
	_, _ = flags.MarkHidden("relay-progress"), flags.MarkHidden("overview")
	_ = cmd.MarkFlagFilename("plot", "svg")
	for name, values := range map[string][]string{
		"test": testNames, "format": report.Formats, "window": perfWindows,
		"level": {"single", "funneled", "serialized", "multi"},
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	return cmd
}

func (p *perfPlan) run(cmd *cobra.Command) error {
	if len(p.cpuList) > 0 {
		if err := confine(p.cpuList); err != nil {
			return err
		}
	}
	ctx, screen := cmd.Context(), p.newScreen(cmd)
	defer screen.show("")
	for _, note := range p.notes {
		if os.Getenv("ORIEL_RANK") == "" { // or else every rank would repeat it
			cmd.PrintErrln("oriel perf:", note)
		}
	}
	switch {
	case p.server:
		return p.serve(ctx, screen)
	case p.host != "":
		return p.dial(ctx, screen)
	case p.loopback:
		return p.runTests(ctx, &pair.Session{Options: []ucp.Option{onLoopback}}, screen)
	}
	level := p.threadLevel
	if len(p.cases) == 0 {
		level = threadmode.LevelMultiple // tests have contexts of their own
	}
	c, err := comm.Init(ctx, ucp.WithThreadLevel(level))
	if err != nil {
		return err
	}
	if c.Size() < perf.MinRanks {
		if err := c.Close(ctx); err != nil {
			return err
		}
		return p.startRanks(cmd, screen)
	}
	if len(p.cases) > 0 {
		err = p.runCases(ctx, c, screen)
	} else {
		err = p.runTestsInJob(ctx, c, screen)
	}
	if err != nil {
		c.Abort(err)
		_ = c.Close(ctx) // can only repeat err
		return err
	}
	return c.Close(ctx)
}

// startRanks runs this command line again as a job of two.
func (p *perfPlan) startRanks(cmd *cobra.Command, screen *perfScreen) error {
	if os.Getenv("ORIEL_SIZE") != "" {
		return usageError{errors.New("a job of one rank has no target: use oriel run -n 2 oriel perf")}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{fmt.Sprint("--relay-progress=", screen.terminal != nil), fmt.Sprint("--overview=", len(p.specs) > 0)}
	return runJob(host.Config{
		N: perf.MinRanks, Path: self, Args: append(args, os.Args[1:]...), Grace: host.DefaultGrace,
		Stdout: screen, Stderr: screen.beside(cmd.ErrOrStderr()),
		Env: func(int) []string {
			if os.Getenv("ORIEL_NET_DEVICES")+os.Getenv("UCX_NET_DEVICES") != "" || strings.Contains(os.Getenv("ORIEL_TLS"), "rdma") {
				return nil
			}
			return []string{"ORIEL_NET_DEVICES=lo"}
		},
	})
}

func (p *perfPlan) runTestsInJob(ctx context.Context, c *comm.Comm, screen *perfScreen) error {
	if c.Rank() < perf.MinRanks {
		control, err := c.Endpoint(ctx, 1-c.Rank())
		if err != nil {
			return err
		}
		if session := (&pair.Session{Control: control}); c.Rank() == 0 {
			err = p.runTests(ctx, session, screen)
		} else {
			err = session.Serve(ctx)
		}
		if err != nil {
			return err
		}
	}
	return c.Barrier(ctx)
}

// runTests is the client's part.
func (p *perfPlan) runTests(ctx context.Context, session *pair.Session, screen *perfScreen) error {
	w, title := &report.Writer{Out: screen, Format: p.format}, ""
	for i, spec := range p.specs {
		stop := screen.watch(fmt.Sprintf("[%d/%d] %s/%d", i+1, len(p.specs), spec.Test, spec.Size), session.Progress)
		r, err := session.Run(ctx, spec)
		stop()
		if err != nil {
			return fmt.Errorf("%s/%d: %w", spec.Test, spec.Size, err)
		}
		if i == 0 {
			title = fmt.Sprintf("transport %s, thread level %v, threads %d", r.Transport, spec.Level, spec.Threads)
			if p.format == "table" && !p.final {
				fmt.Fprintf(screen, "%s\n_lat times are halves of round trips; others are the time between operations\n", title)
			}
		}
		if err := w.Add(r); err != nil {
			return err
		}
	}
	return errors.Join(p.finish(w, title), session.Finish(ctx))
}

func (p *perfPlan) runCases(ctx context.Context, c *comm.Comm, screen *perfScreen) error {
	bench, err := perf.Open(ctx, c, p.window == "create")
	if err != nil {
		return err
	}
	if c.Rank() != 0 {
		for _, each := range p.cases {
			if _, err := bench.Measure(ctx, each, p.batch); err != nil {
				return err
			}
		}
		return bench.Close(ctx)
	}
	target, err := c.Endpoint(ctx, 1)
	if err != nil {
		return err
	}
	title := fmt.Sprintf("%d ranks, transport %s, thread level %v, window by %s", c.Size(), target.Transport(), p.threadLevel, p.window)
	if p.format == "table" {
		if !p.final {
			fmt.Fprintln(screen, title)
		}
		fmt.Fprintf(screen, "%-22s %14s %12s\n", "case", "ns/operation", "MB/s")
	}
	w := &report.Writer{Out: screen, Format: p.format}
	for i, each := range p.cases {
		screen.show(fmt.Sprintf("[%d/%d] %v", i+1, len(p.cases), each))
		ns, err := bench.Measure(ctx, each, p.batch)
		if err != nil {
			return err
		}
		r := report.Result{Name: each.Name(), Bytes: each.Size(), Transport: target.Transport(), Median: ns, Rate: 1e9 / max(ns, 1e-3)}
		if p.format == "table" || p.format == "plain" {
			w.Results = append(w.Results, r)
			_, err = fmt.Fprintln(screen, p.caseRow(each, ns))
		} else {
			err = w.Add(r)
		}
		if err != nil {
			return err
		}
	}
	if err := p.finish(w, title); err != nil {
		return err
	}
	return bench.Close(ctx)
}

// caseRow names a case as it was asked for.
func (p *perfPlan) caseRow(c perf.Case, ns float64) string {
	switch {
	case p.format == "plain":
		return fmt.Sprintf("%v %.1f", c, ns)
	case c.Size() == 0:
		return fmt.Sprintf("%-22v %14.1f", c, ns)
	}
	return fmt.Sprintf("%-22v %14.1f %12.1f", c, ns, float64(c.Size())/ns*1e3)
}

func (p *perfPlan) finish(w *report.Writer, title string) error {
	if err := w.Flush(); err != nil || p.plot == "" {
		return err
	}
	file, err := os.Create(p.plot)
	if err != nil {
		return err
	}
	return errors.Join(report.Plot(file, "oriel perf: "+title, w.Results), file.Close())
}
