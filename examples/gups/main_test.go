package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
)

// job runs the program on some ranks, and returns what it printed.
func job(t *testing.T, transport string, ranks int, o options) (string, error) {
	var out strings.Builder
	err := comm.RunLocal(t.Context(), ranks, func(ctx context.Context, c *comm.Comm) error {
		return run(ctx, c, o, &out)
	}, ucp.WithSetting("TLS", transport), ucp.WithSetting("NET_DEVICES", "lo"))
	return out.String(), err
}

func TestUpdates(t *testing.T) {
	for _, transport := range []string{"shm", "tcp"} {
		for _, ranks := range []int{2, 3} {
			t.Run(fmt.Sprint(transport, "/", ranks), func(t *testing.T) {
				out, err := job(t, transport, ranks, options{bits: 12})
				require.NoError(t, err)
				assert.Regexp(t, fmt.Sprintf(`^16384 updates of 2\^12 words by %d ranks, no errors\n`+
					`[\d.]+ GUP/s, transport %s\n$`, ranks, transport), out)
			})
		}
	}
}

func TestStream(t *testing.T) {
	v := uint64(1)
	for n := range 300 {
		require.Equal(t, v, nth(n), "value %d", n)
		v = next(v)
	}
	assert.EqualValues(t, 7, nth(64))
	const period = 1317624576693539401 // as the benchmark states it
	assert.EqualValues(t, 1, nth(period))
}

func TestVerifyFindsDamage(t *testing.T) {
	err := comm.RunLocal(t.Context(), 2, func(ctx context.Context, c *comm.Comm) error {
		table, err := newTable(ctx, c, 8)
		if err != nil {
			return err
		}
		assert.NoError(t, table.update(ctx))
		if c.Rank() == 1 {
			table.window.Local()[5] ^= 1 << 40
		}
		assert.EqualError(t, table.verify(ctx), "1 of 256 words are wrong")
		// The table is as new but for that word, so this is a run that lost every update.
		assert.Regexp(t, `^\d\d+ of 256 words are wrong`, table.verify(ctx))
		return table.window.Free(ctx)
	}, ucp.WithSetting("NET_DEVICES", "lo"))
	require.NoError(t, err)
}

func TestBadFlags(t *testing.T) {
	for bits, want := range map[int]string{-1: "want -bits", 0: "want -bits", maxBits + 1: "want -bits", 1: "too few for 3 ranks"} {
		_, err := job(t, "shm", 3, options{bits})
		assert.ErrorContains(t, err, want, "-bits %d", bits)
	}
}
