package group

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/oriel-hpc/oriel/internal/engine"
)

// A queue holds a group's asynchronous collectives. A goroutine runs them in
// order, and lives only while there are any.
type queue struct {
	// Start sets active and then reads Group.busy, and Begin does the reverse,
	// so at least one of two that race sees the other.
	active atomic.Bool

	mu      sync.Mutex
	tasks   []task
	drained chan struct{} // closed when the goroutine ends; nil if there is none
}

type task struct {
	run    func(context.Context) error
	finish func(error)
}

// Start queues a collective, in place of Begin and End. Its context never ends:
// only the failure or closing of the group stops it.
func (g *Group) Start(run func(context.Context) error) (engine.Request, error) {
	if err := g.usable(); err != nil {
		return engine.Request{}, err
	}
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.active.Store(true)
	defer func() { q.active.Store(q.drained != nil) }()
	if g.busy.Load() {
		return engine.Request{}, ErrOverlap
	}
	if q.drained == nil {
		if !g.job.spawn(g.runQueue) {
			return engine.Request{}, errLeft
		}
		q.drained = make(chan struct{})
	}
	request, finish := g.Worker().NewCollective()
	q.tasks = append(q.tasks, task{run, finish})
	return request, nil
}

func (g *Group) runQueue() {
	for tasks := g.queue.take(); len(tasks) > 0; tasks = g.queue.take() {
		for i, t := range tasks {
			err := g.usable()
			if err == nil {
				err = t.run(context.Background())
			}
			tasks[i] = task{} // let go of its buffers
			t.finish(err)
		}
	}
}

// take empties q. If it was empty already, the goroutine must end.
func (q *queue) take() (tasks []task) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if tasks, q.tasks = q.tasks, nil; len(tasks) == 0 {
		close(q.drained)
		q.drained = nil
		q.active.Store(false)
	}
	return tasks
}

// awaitQueue returns once no asynchronous collective is left. If ctx ends first
// it fails them, since the caller will miss a collective that the others make.
func (g *Group) awaitQueue(ctx context.Context) error {
	g.queue.mu.Lock()
	drained := g.queue.drained
	g.queue.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-ctx.Done():
			g.channel.Break(ctx.Err())
			if <-drained; g.gaveUp == nil && !errors.Is(g.channel.Err(), errLeft) {
				_ = g.channel.Enter() // no collective was under way, so it is the next that is given up
				return g.giveUp(ctx.Err())
			}
		}
	}
	return g.usable()
}
