package engine

import (
	"context"
	"errors"

	"github.com/oriel-hpc/oriel/internal/wire"
)

// Close delivers what has been sent, for as long as ctx allows, and ends e.
func (e *Endpoint) Close(ctx context.Context) error {
	if e == e.worker.self {
		return e.Flush(ctx) // it lasts as long as the worker
	}
	return e.worker.part(ctx, []*Endpoint{e})
}

// part closes endpoints together, so that their waits overlap.
func (w *Worker) part(ctx context.Context, endpoints []*Endpoint) error {
	for _, e := range endpoints {
		e.sayBye()
	}
	var errs []error
	for _, e := range endpoints {
		if err := w.Await(ctx, e.cause("disconnect"), e.drained, &e.event); err != nil {
			errs = append(errs, e.Blame(err))
		}
	}
	lingering, cancel := context.WithTimeout(ctx, linger)
	defer cancel()
	for _, e := range endpoints {
		_ = w.Await(lingering, e.cause("disconnect"), func() bool { return !e.Up() }, &e.event)
		w.lock()
		e.end(e.Blame(errEndpointClosed))
		w.unlock()
		e.mu.Lock()
		if e.fault != nil && e.rank < 0 { // a job's windows and its closing barrier report their own
			errs, e.fault = append(errs, e.fault), nil
		}
		e.mu.Unlock()
	}
	return errors.Join(errs...)
}

// sayBye refuses new operations, and has Bye follow the queued ones.
func (e *Endpoint) sayBye() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.issued != e.completed && e.refusal() == nil {
		// Bye waits for the reply, so that it cannot pass a request that is stalled.
		o := e.worker.newOp(true)
		o.endpoint, o.head.Type, o.replied = e, wire.Flush, true
		e.occupy(o)
		e.queues[wire.ClassWindow].push(o)
	}
	e.parting = true
	e.pump()
}

func (e *Endpoint) drained() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.conn == nil || e.saidBye && e.out.length == 0
}
