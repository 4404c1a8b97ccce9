package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/ucp"
)

func newInfoCommand() *cobra.Command {
	var devices bool
	cmd := &cobra.Command{
		Use:   "info -d",
		Short: "Show what Oriel can use on this host",
		Example: `  oriel info -d
  ORIEL_NET_DEVICES=eth0 oriel info -d`,
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if !devices {
				return errors.New("nothing to show: give -d for transports and devices")
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, err := ucp.NewContext()
			if err != nil {
				return err
			}
			return errors.Join(printDevices(cmd.OutOrStdout(), (*engine.Context)(ctx)), ctx.Close(cmd.Context()))
		},
	}
	cmd.Flags().BoolVarP(&devices, "devices", "d", false, "show each transport's devices, or why it is unavailable")
	return cmd
}

// printDevices lists the usable transports, best first, and then the others.
func printDevices(out io.Writer, ctx *engine.Context) error {
	var text strings.Builder
	// A worker reaches itself with no Transport, so no context lists this one.
	text.WriteString("self\n  memory\twithin one worker, whatever the settings\n")
	for _, t := range ctx.Transports() {
		fmt.Fprintln(&text, t.Name())
		for _, d := range t.Devices() {
			fmt.Fprintf(&text, "  %s\t%s\n", d.Name, d.Detail)
		}
	}
	for _, u := range ctx.Unavailable() {
		fmt.Fprintf(&text, "%s\n  %v\n", u.Name, u.Err)
	}
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(columns, text.String()); err != nil {
		return err
	}
	return columns.Flush()
}
