package main

import (
	"context"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/launch/host"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
)

// TestMain is the program itself in a process that a launcher has started.
func TestMain(m *testing.M) {
	if os.Getenv("ORIEL_RANK") != "" {
		main()
	} else {
		m.Run()
	}
}

func TestJob(t *testing.T) {
	for transport, ranks := range map[string]int{"self": 1, "shm": 4, "tcp": 3} {
		t.Run(transport, func(t *testing.T) {
			var out strings.Builder
			env := []string{"ORIEL_TLS=" + transport, "ORIEL_NET_DEVICES=lo", "GORACE=atexit_sleep_ms=0"}
			job, err := host.Start(host.Config{
				N: ranks, Path: os.Args[0], Args: []string{"-keys", "2000"},
				Env: func(int) []string { return env }, Stdout: &out, Stderr: &out,
			})
			require.NoError(t, err)
			defer time.AfterFunc(time.Minute, job.Kill).Stop()
			require.Zero(t, job.Wait().Code, &out)
			assert.Regexp(t, `^2000 keys, each stored once, by `+strconv.Itoa(ranks)+` ranks of 4 goroutines\n`+
				`\d+ inserts/s, thread mode multi, transport `+transport+`\n$`, out.String())
		})
	}
}

func TestCheckFindsDamage(t *testing.T) {
	err := comm.RunLocal(t.Context(), 1, func(ctx context.Context, c *comm.Comm) error {
		table, err := newTable(ctx, c, *keys*2)
		if err != nil {
			return err
		}
		assert.ErrorContains(t, check(ctx, table), "0 entries")
		assert.NoError(t, fill(ctx, c, table))
		assert.NoError(t, table.window.Fence(ctx))
		assert.NoError(t, check(ctx, table))

		assert.NoError(t, table.add(ctx, 1))
		assert.NoError(t, table.window.Fence(ctx))
		assert.ErrorContains(t, check(ctx, table), "{key:1 count:3}")
		return table.window.Free(ctx)
	}, ucp.WithSetting("NET_DEVICES", "lo"))
	require.NoError(t, err)
}
