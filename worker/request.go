package worker

import (
	"context"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/fault"
)

// A Request is an operation under way. The zero value is complete, so an
// operation that finished at once allocates nothing. It may be copied, and
// waited on again from any goroutine.
//
// A put's request is done when its source may be reused. Results arrive through
// a pointer or slice that the Async call was given.
type Request engine.Request

// Wait returns the operation's result. If ctx ends first, the request is still
// pending and its buffer still in use.
func (r Request) Wait(ctx context.Context) error {
	return fault.In("wait", engine.Request(r).Wait(ctx))
}

// Done returns a channel that is closed when Wait would not block.
func (r Request) Done() <-chan struct{} { return engine.Request(r).Done() }

// Cancel ends a receive that has no message yet; its Wait then gives
// [context.Canceled]. For a collective, or a transfer under way, it changes
// nothing and returns status.ErrNotCancelable.
func (r Request) Cancel() error { return fault.In("cancel", engine.Request(r).Cancel()) }
