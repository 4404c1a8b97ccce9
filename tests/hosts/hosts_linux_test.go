// Package hosts tests jobs on hosts that withhold something: memory,
// descriptors, rights, a shared namespace or peace from signals.
package hosts

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/tests/internal/ranktest"
	"github.com/oriel-hpc/oriel/ucp/comm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rank struct{ *ranktest.Rank }

func run(t *testing.T, n int, wrappers func() [][]string, f func(r *rank)) {
	t.Helper()
	ranktest.Run(t, n, wrappers, func(r *ranktest.Rank) { f(&rank{r}) })
}

// eachTransport runs f in a subtest for shm and one for tcp.
func eachTransport(t *testing.T, f func(*testing.T, jobtest.Transport)) {
	t.Parallel()
	for _, tr := range []jobtest.Transport{jobtest.SHM, jobtest.TCP} {
		t.Run(string(tr), func(t *testing.T) { f(t, tr) })
	}
}

// gather returns every rank's value.
func gather[T any](r *rank, c *comm.Comm, mine T) []T {
	all := make([]T, r.Size)
	require.NoError(r, comm.Allgather(r.Ctx, c, all, []T{mine}))
	return all
}
