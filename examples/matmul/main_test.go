package main

import (
	"context"
	"fmt"
	"strconv"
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

func TestProduct(t *testing.T) {
	for _, transport := range []string{"shm", "tcp"} {
		for _, ranks := range []int{1, 2, 5} {
			t.Run(fmt.Sprint(transport, "/", ranks), func(t *testing.T) {
				out, err := job(t, transport, ranks, options{size: 23, tile: 7})
				require.NoError(t, err)
				_, list, found := strings.Cut(out, "GFLOP/s\ntiles by rank: ")
				require.True(t, found, out)
				counts, total := strings.Fields(strings.Trim(list, "[]\n")), 0
				for _, count := range counts {
					n, err := strconv.Atoi(count)
					require.NoError(t, err)
					total += n
				}
				assert.Len(t, counts, ranks)
				assert.Equal(t, 4*4*4, total)
			})
		}
	}
}

func TestCheckFindsDamage(t *testing.T) {
	const size = 9
	err := comm.RunLocal(t.Context(), 1, func(ctx context.Context, c *comm.Comm) error {
		product, err := newMatrix(ctx, c, size, func(row, col int) (sum float64) {
			for k := range size {
				sum += elementA(row, k) * elementB(k, col)
			}
			return sum
		})
		if err != nil {
			return err
		}
		assert.NoError(t, check(product, 0))
		assert.NoError(t, product.add(ctx, tile{top: 4, height: 1, width: 1, data: []float64{1}}))
		assert.NoError(t, product.window.Fence(ctx))
		assert.ErrorContains(t, check(product, 0), "row 4 of the product is wrong")
		return product.window.Free(ctx)
	}, ucp.WithSetting("NET_DEVICES", "lo"))
	require.NoError(t, err)
}

func TestBadFlags(t *testing.T) {
	for o, want := range map[options]string{
		{size: 0, tile: 1}:           "want -size and -tile",
		{size: maxSize + 1, tile: 1}: "want -size and -tile",
		{size: 4, tile: -1}:          "want -size and -tile",
		{size: 1, tile: 1}:           "-size of at least 2",
	} {
		_, err := job(t, "shm", 2, o)
		assert.ErrorContains(t, err, want, "%+v", o)
	}
}
