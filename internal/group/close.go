package group

import (
	"context"
)

// Close waits for the other ranks of a communicator to call it too, and
// releases it: for the group of all ranks, the whole job. A second call does nothing.
func (g *Group) Close(ctx context.Context) (err error) {
	if g == g.job.world {
		return g.job.Close(ctx)
	}
	g.closing.Do(func() {
		if g.job.isClosed() {
			return
		}
		err = g.lastBarrier(ctx)
		g.Leave()
		g.messages.Close(errLeft)
		_ = g.awaitQueue(ctx) // it can only report the Leave
	})
	return err
}

func (g *Group) lastBarrier(ctx context.Context) error {
	err := g.Begin(ctx)
	if err == nil {
		defer g.End()
	}
	return g.Last(ctx, Close, err)
}
