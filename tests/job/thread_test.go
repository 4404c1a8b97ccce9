package job

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucp/rma"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

func checked(levels ...threadmode.Level) jobtest.Options {
	return jobtest.Options{Levels: levels, Settings: map[string]string{"THREAD_CHECK": "y"}}
}

func elsewhere(f func() error) error {
	result := make(chan error)
	go func() { result <- f() }()
	return <-result
}

func TestWorkersTakeTheirModeFromTheContext(t *testing.T) {
	assert.Equal(t, threadmode.LevelMultiple, jobtest.NewContext(t, jobtest.TCP).ThreadLevel())
	for level, mode := range map[threadmode.Level]threadmode.Mode{
		threadmode.LevelSingle:     threadmode.Single,
		threadmode.LevelFunneled:   threadmode.Serialized,
		threadmode.LevelSerialized: threadmode.Serialized,
		threadmode.LevelMultiple:   threadmode.Multi,
	} {
		u := jobtest.NewContext(t, jobtest.TCP, ucp.WithThreadLevel(level))
		assert.Equal(t, level, u.ThreadLevel())
		for range 2 {
			w, err := u.NewWorker()
			require.NoError(t, err)
			assert.Equal(t, mode, w.Mode(), "at level %v", level)
		}
	}
}

func TestSingleWorkerRefusesOtherGoroutines(t *testing.T) {
	jobtest.EachTransport(t, func(t *testing.T, tr jobtest.Transport) {
		ctx := jobtest.Bounded(t)
		peer := jobtest.NewWorker(t, tr)
		w := jobtest.NewWorker(t, tr, ucp.WithThreadLevel(threadmode.LevelSingle), ucp.WithSetting("THREAD_CHECK", "y"))
		ep, region := jobtest.Connect(t, w, peer), jobtest.Allocate(t, peer, 1)
		remote := jobtest.Unpack(t, ep, region)
		for name, call := range map[string]func() error{
			"connect":        func() error { _, err := w.Connect(ctx, peer.Address()); return err },
			"allocate":       func() error { _, err := w.Allocate(1); return err },
			"register":       func() error { _, err := w.Register([]byte{0}); return err },
			"receive":        func() error { _, err := w.RecvTag(ctx, 0, 0, nil); return err },
			"close worker":   func() error { return w.Close(ctx) },
			"send":           func() error { return ep.SendTag(ctx, 0, nil) },
			"unpack":         func() error { _, err := ep.Unpack(ctx, region.Key()); return err },
			"flush":          func() error { return ep.Flush(ctx) },
			"close endpoint": func() error { return ep.Close(ctx) },
			"put":            func() error { return remote.Put(ctx, 0, []byte{1}) },
			"get":            func() error { return remote.Get(ctx, 0, []byte{1}) },
		} {
			err := elsewhere(call)
			assert.ErrorIs(t, err, threadmode.ErrViolation, name)
			assert.ErrorContains(t, err, "LevelSerialized", name)
		}
		assert.NoError(t, ep.Flush(ctx), "the owner goes on")
		assert.Equal(t, []byte{0}, region.Bytes())
	})
}

func TestNoCheckWhenItIsOff(t *testing.T) {
	ctx := jobtest.Bounded(t)
	w := jobtest.NewWorker(t, jobtest.TCP, ucp.WithThreadLevel(threadmode.LevelSingle), ucp.WithSetting("THREAD_CHECK", "n"))
	ep := jobtest.Connect(t, w, w)
	assert.NoError(t, elsewhere(func() error { return ep.Flush(ctx) }))
}

func TestSingleRankBelongsToItsGoroutine(t *testing.T) {
	jobtest.Run(t, 2, checked(threadmode.LevelSingle), func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		for name, call := range map[string]func() error{
			"barrier":   func() error { return c.Barrier(ctx) },
			"allgather": func() error { return comm.Allgather(ctx, c, []int{0, 0}, []int{1}) },
			"endpoint":  func() error { _, err := c.Endpoint(ctx, 0); return err },
			"window":    func() error { _, err := rma.Allocate[int](ctx, c, 1); return err },
			"close":     func() error { return c.Close(ctx) },
		} {
			require.ErrorIs(t, elsewhere(call), threadmode.ErrViolation, name)
		}
		t.Go(func() { require.Less(t, c.Rank(), c.Size(), "accessors are exempt") })()
		for range 20 {
			runtime.Gosched() // a change of thread is no violation
			require.NoError(t, c.Barrier(ctx))
		}
	})
}

func TestSerializedRankRefusesOnlyOverlap(t *testing.T) {
	options := checked(threadmode.LevelFunneled, threadmode.LevelSerialized)
	jobtest.Run(t, 2, options, func(ctx context.Context, t *jobtest.T, c *comm.Comm) {
		require.NoError(t, elsewhere(func() error { return c.Barrier(ctx) }))
		err := overlap(ctx, t, c)
		require.ErrorIs(t, err, threadmode.ErrViolation)
		require.ErrorContains(t, err, "LevelMultiple")
	})
}
