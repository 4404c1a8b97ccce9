package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/oriel-hpc/oriel/internal/perf"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

const perfHelp = `Time operations from rank 0 to rank 1 of a job, on a window of 16 MiB, and check
the data afterwards. A figure is the median of five batches.

A CASE is NAME or NAME/BYTES, with 8 bytes by default. With none, every case that
the thread level allows is run. One operation of each is:
`

const maxBatch = time.Minute

// perfOptions is what the command line asks of oriel perf.
type perfOptions struct {
	level          threadmode.Level
	window, format string
	batch          time.Duration
	cases          []perf.Case
}

func newPerfCommand() *cobra.Command {
	var (
		o     perfOptions
		level string
	)
	help := perfHelp
	for _, c := range perf.All() {
		help += fmt.Sprintf("\n  %-16v %s", c, c.Summary())
	}
	cmd := &cobra.Command{
		Use:   "perf [flags] [CASE...]",
		Short: "Time operations between the ranks of a job",
		Long:  help,
		Example: `  oriel run -n 2 oriel perf
  ORIEL_TLS=tcp oriel run -n 2 oriel perf --format plain put/65536 fetch_add`,
		Args: func(_ *cobra.Command, args []string) error { return o.parse(level, args) },
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&level, "level", "multiple", "single, funneled, serialized or multiple")
	flags.StringVar(&o.window, "window", "allocate", "allocate, or create on a Go slice")
	flags.StringVar(&o.format, "format", "table", "table, or plain: CASE NANOSECONDS")
	flags.DurationVar(&o.batch, "batch", perf.DefaultBatch, "least time that a batch takes")
	return cmd
}

func (o *perfOptions) parse(level string, args []string) (err error) {
	if o.level, err = threadmode.ParseLevel(level); err != nil {
		return err
	}
	if o.window, err = oneOf("--window", o.window, "allocate", "create"); err != nil {
		return err
	}
	if o.format, err = oneOf("--format", o.format, "table", "plain"); err != nil {
		return err
	}
	if o.batch <= 0 || o.batch > maxBatch {
		return fmt.Errorf("--batch must be more than 0 and at most %v, not %v", maxBatch, o.batch)
	}
	if len(args) == 0 {
		o.cases = slices.DeleteFunc(perf.All(), func(c perf.Case) bool { return !c.RunsAt(o.level) })
	}
	for _, arg := range args {
		c, err := perf.Parse(arg)
		if err != nil {
			return err
		}
		if !c.RunsAt(o.level) {
			return fmt.Errorf("%v needs --level multiple, not %v", c, o.level)
		}
		o.cases = append(o.cases, c)
	}
	return nil
}

// oneOf gives the choice that a flag's value names, in any letter case.
func oneOf(flag, value string, choices ...string) (string, error) {
	choice := strings.ToLower(strings.TrimSpace(value))
	if !slices.Contains(choices, choice) {
		return "", fmt.Errorf("%s must be %s, not %.40q", flag, strings.Join(choices, " or "), value)
	}
	return choice, nil
}

func (o *perfOptions) run(ctx context.Context, out io.Writer) error {
	c, err := comm.Init(ctx, ucp.WithThreadLevel(o.level))
	if err != nil {
		return err
	}
	if c.Size() < perf.MinRanks {
		return errors.Join(usageError{errors.New("a job of one rank has no target: use oriel run -n 2 oriel perf")}, c.Close(ctx))
	}
	if err := o.measure(ctx, c, out); err != nil {
		c.Abort(err)
		_ = c.Close(ctx) // can only repeat err
		return err
	}
	return c.Close(ctx)
}

func (o *perfOptions) measure(ctx context.Context, c *comm.Comm, out io.Writer) error {
	bench, err := perf.Open(ctx, c, o.window == "create")
	if err != nil {
		return err
	}
	if c.Rank() != 0 {
		out = io.Discard
	} else if o.format == "table" {
		target, err := c.Endpoint(ctx, 1)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%d ranks, transport %s, thread level %v, window by %s\n",
			c.Size(), target.Transport(), o.level, o.window)
		fmt.Fprintf(out, "%-22s %14s %12s\n", "case", "ns/operation", "MB/s")
	}
	for _, each := range o.cases {
		ns, err := bench.Measure(ctx, each, o.batch)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(out, o.row(each, ns)); err != nil {
			return err
		}
	}
	return bench.Close(ctx)
}

func (o *perfOptions) row(c perf.Case, ns float64) string {
	switch {
	case o.format == "plain":
		return fmt.Sprintf("%v %.1f", c, ns)
	case c.Size() == 0:
		return fmt.Sprintf("%-22v %14.1f", c, ns)
	}
	return fmt.Sprintf("%-22v %14.1f %12.1f", c, ns, float64(c.Size())/ns*1e3)
}
