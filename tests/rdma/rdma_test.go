// Package rdma tests what only RDMA promises. Most of it skips without a
// device: tests/guest/run supplies one.
package rdma

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/status"
	"github.com/oriel-hpc/oriel/worker"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

// across runs the ranks as processes.
func across(transports ...jobtest.Transport) jobtest.Options {
	return jobtest.Options{Placements: []jobtest.Placement{jobtest.Processes}, Transports: transports}
}

// eachWindow runs f on an allocated and then on a created window, of n elements a rank.
func eachWindow[E any](ctx context.Context, t *jobtest.T, c *comm.Comm, n int, f func(*rma.Window[E]), options ...rma.Option) {
	use := func(w *rma.Window[E], err error) {
		require.NoError(t, err)
		f(w)
		require.NoError(t, w.Free(ctx))
	}
	t.Logf("an allocated window")
	use(rma.Allocate[E](ctx, c, n, options...))
	t.Logf("a created window")
	use(rma.Create(ctx, c, make([]E, n), options...))
}

// eachRegion runs f on an allocated and then on a registered region of rank 1's,
// in a job of two. Rank 1 gets the region, and rank 0 its handle.
func eachRegion(ctx context.Context, t *jobtest.T, c *comm.Comm, size int, f func(*worker.Region, *worker.RemoteRegion)) {
	for _, create := range []func() (*worker.Region, error){
		func() (*worker.Region, error) { return c.Worker().Allocate(size) },
		func() (*worker.Region, error) { return c.Worker().Register(make([]byte, size)) },
	} {
		if c.Rank() == 1 {
			region, err := create()
			require.NoError(t, err)
			require.NoError(t, comm.Send(ctx, c, 0, 0, region.Key()))
			f(region, nil)
			require.NoError(t, c.Barrier(ctx))
			require.NoError(t, region.Close())
			continue
		}
		key := make([]byte, 256)
		got, err := comm.Recv(ctx, c, 1, 0, key)
		require.NoError(t, err)
		remote, err := endpoint(ctx, t, c, 1).Unpack(ctx, key[:got.Count])
		require.NoError(t, err)
		f(nil, remote)
		require.NoError(t, remote.Close())
		require.NoError(t, c.Barrier(ctx))
	}
}

func endpoint(ctx context.Context, t *jobtest.T, c *comm.Comm, rank int) *worker.Endpoint {
	ep, err := c.Endpoint(ctx, rank)
	require.NoError(t, err)
	return ep
}

// gather returns every rank's src, in rank order.
func gather[E any](ctx context.Context, t *jobtest.T, c *comm.Comm, src ...E) []E {
	dst := make([]E, c.Size()*len(src))
	require.NoError(t, comm.Allgather(ctx, c, dst, src))
	return dst
}

// pattern returns n numbers that depend on the seed and have no short period.
func pattern[E byte | uint64](seed, n int) []E {
	s := make([]E, n)
	for i := range s {
		x := uint64(seed<<32+i+1) * 0x9e3779b97f4a7c15
		s[i] = E(x ^ x>>29)
	}
	return s
}

// same names the first difference, where a diff would be megabytes long.
func same[E comparable](t require.TestingT, want, got []E) {
	require.Equal(t, len(want), len(got), "the lengths")
	for i := range want {
		if want[i] != got[i] {
			require.Equal(t, want[i], got[i], "element %d of %d", i, len(want))
		}
	}
}

// childVariable tells a copy of the test binary that it is a test's helper.
const childVariable = "RDMA_TEST_CHILD"

func isChild() bool { return os.Getenv(childVariable) != "" }

// child returns a command that runs t again, as its own helper.
func child(t *testing.T) *exec.Cmd {
	cmd := exec.CommandContext(jobtest.Bounded(t), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childVariable+"=y")
	return cmd
}

func TestAskingForRDMAWithoutADeviceGivesTheReason(t *testing.T) {
	t.Setenv("ORIEL_NET_DEVICES", "lo,lo0") // hides the devices of a host that has some
	t.Setenv("ORIEL_TLS", "all")
	automatic, err := ucp.NewContext()
	require.NoError(t, err, "the other transports go on")
	var reason error
	for _, u := range (*engine.Context)(automatic).Unavailable() {
		if u.Name == "rdma" {
			reason = u.Err
		}
	}
	require.NoError(t, automatic.Close(jobtest.Bounded(t)))
	require.ErrorIs(t, reason, status.ErrUnavailable)
	require.Greater(t, len(reason.Error()), len(status.ErrUnavailable.Error()))

	t.Setenv("ORIEL_TLS", "rdma")
	_, contextErr := ucp.NewContext()
	_, initErr := comm.Init(jobtest.Bounded(t))
	for _, err := range []error{contextErr, initErr} {
		assert.ErrorIs(t, err, status.ErrUnavailable)
		assert.ErrorContains(t, err, reason.Error())
	}
}
