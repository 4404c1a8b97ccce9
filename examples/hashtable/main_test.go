package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/race"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
)

func TestJob(t *testing.T) {
	dir := t.TempDir()
	build := []string{"build", "-buildvcs=false", "-o", dir + "/"}
	if race.Enabled {
		build = append(build, "-race")
	}
	out, err := exec.Command("go", append(build, ".", "../../tools/oriel")...).CombinedOutput()
	require.NoError(t, err, "%s", out)

	for transport, ranks := range map[string]string{"self": "1", "shm": "4", "tcp": "3"} {
		t.Run(transport, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			cmd := exec.CommandContext(ctx, filepath.Join(dir, "oriel"),
				"run", "-n", ranks, filepath.Join(dir, "hashtable"), "-keys", "2000")
			cmd.Env = append(os.Environ(), "ORIEL_TLS="+transport, "ORIEL_NET_DEVICES=lo", "GORACE=atexit_sleep_ms=0")
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
			assert.Regexp(t, `^2000 keys, each stored once, by `+ranks+` ranks of 4 goroutines\n`+
				`\d+ inserts/s, thread mode multi, transport `+transport+`\n$`, string(out))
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
