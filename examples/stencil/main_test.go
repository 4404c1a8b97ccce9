package main

import (
	"context"
	"fmt"
	"image/png"
	"math"
	"os"
	"path/filepath"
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

func TestEqualsSerial(t *testing.T) {
	for _, transport := range []string{"shm", "tcp"} {
		for ranks, shape := range map[int]string{1: "1x1", 2: "1x2", 4: "2x2", 6: "2x3"} {
			t.Run(transport+"/"+shape, func(t *testing.T) {
				out, err := job(t, transport, ranks, options{size: 17, steps: 9, sync: "all"})
				require.NoError(t, err)
				line := " +17x17 cells on " + shape + " ranks, .* bit-equal to a serial run\n"
				assert.Regexp(t, fmt.Sprintf("^fence%spost%[1]snotify%[1]s$", line), out)
			})
		}
	}
}

func TestPicture(t *testing.T) {
	path := filepath.Join(t.TempDir(), "heat.png")
	out, err := job(t, "shm", 2, options{size: 32, steps: 2, sync: "Notify", png: path})
	require.NoError(t, err)
	assert.Regexp(t, "^notify .*\n$", out)

	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	picture, err := png.Decode(file)
	require.NoError(t, err)
	assert.Equal(t, 32, picture.Bounds().Dx())
	ring, _, _, _ := picture.At(24, 16).RGBA()
	centre, _, _, _ := picture.At(16, 16).RGBA()
	assert.Greater(t, ring, centre)
}

func TestCheckFindsOneBit(t *testing.T) {
	got, want := serial(5, 3), serial(5, 3)
	require.NoError(t, check(got, want, 5))
	got[7] = math.Nextafter(got[7], 0)
	assert.ErrorContains(t, check(got, want, 5), "row 1, column 2")
}

func TestRunFindsLostHalo(t *testing.T) {
	defer func(saved []method) { methods = saved }(methods)
	methods = []method{{"lossy", func(p *part, ctx context.Context, cells []float64, step int) error {
		if step == 1 {
			return p.window.Fence(ctx)
		}
		return p.byFence(ctx, cells, step)
	}}}
	_, err := job(t, "shm", 2, options{size: 8, steps: 3, sync: "all"})
	assert.ErrorContains(t, err, "in a serial run")
}

func TestBadFlags(t *testing.T) {
	for o, want := range map[options]string{
		{size: 0, steps: 1, sync: "all"}:           "want -size",
		{size: maxSize + 1, steps: 1, sync: "all"}: "want -size",
		{size: 4, steps: -1, sync: "all"}:          "-steps from 1",
		{size: 4, steps: 1, sync: "lock"}:          "want fence, post",
		{size: 1, steps: 1, sync: "all"}:           "-size of at least 2",
	} {
		_, err := job(t, "shm", 2, o)
		assert.ErrorContains(t, err, want, "%+v", o)
	}
}
