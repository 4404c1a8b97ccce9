package window

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
)

// inProcesses makes ranks processes. Transports, if any are given, narrow the quick tests.
func inProcesses(quick ...jobtest.Transport) jobtest.Options {
	options := jobtest.Options{Placements: []jobtest.Placement{jobtest.Processes}}
	if large {
		options.Timeout = 10 * time.Minute
	} else {
		options.Transports = quick
	}
	return options
}

// eachPath is eachKind with the time that large runs need.
func eachPath(t *testing.T, ranks int, f func(context.Context, *jobtest.T, *comm.Comm, kind)) {
	eachKind(t, ranks, jobtest.Options{Timeout: inProcesses().Timeout}, f)
}

// eachPathWindow is to eachPath what eachWindow is to eachKind.
func eachPathWindow[E any](t *testing.T, ranks, n int, f func(context.Context, *jobtest.T, *comm.Comm, *rma.Window[E])) {
	eachPath(t, ranks, func(ctx context.Context, t *jobtest.T, c *comm.Comm, k kind) {
		w := open[E](ctx, t, c, k, n)
		f(ctx, t, c, w)
		require.NoError(t, w.Free(ctx))
	})
}
