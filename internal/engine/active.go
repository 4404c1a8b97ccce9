package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/oriel-hpc/oriel/internal/modecheck"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// An active message is a tagged one on a channel of its own: its tag holds the
// handler's ID and the header's length. Each ID has a goroutine that receives
// them, so a handler never runs under a lock or holds up the reader.

// Limits on an active message, in bytes.
const (
	MaxHeader  = 64 << 10
	MaxPayload = 1 << 30
)

const (
	idShift = 32
	idMask  = ^uint64(1<<idShift - 1)

	// keptMessage is the largest buffer that a handler's goroutine keeps.
	keptMessage = 16 << 20
)

// A Handler takes one active message, whose slices are valid until it returns.
type Handler func(ctx context.Context, from *Endpoint, header, payload []byte)

// handlers is the part of a worker that serves active messages.
type handlers struct {
	active    *Channel
	handlerMu sync.Mutex
	byID      map[uint16]*atomic.Pointer[Handler]
}

// Handle sets the handler for an ID, or replaces it.
func (w *Worker) Handle(id uint16, h Handler) error {
	w.handlerMu.Lock()
	defer w.handlerMu.Unlock()
	if err := w.Err(); err != nil {
		return err
	}
	if current := w.byID[id]; current != nil {
		current.Store(&h)
		return nil
	}
	current := new(atomic.Pointer[Handler])
	current.Store(&h)
	if w.byID == nil {
		w.byID = map[uint16]*atomic.Pointer[Handler]{}
	}
	w.byID[id] = current
	go w.dispatch(id, current) // Close does not wait for it, since a handler may take for ever
	return nil
}

func (w *Worker) dispatch(id uint16, current *atomic.Pointer[Handler]) {
	defer func() {
		if w.Err() == nil {
			go w.dispatch(id, current) // a handler has ended this goroutine
		}
	}()
	ctx, log := modecheck.Exempt(w.life), w.context.settings.Log
	want := Receive{Tag: uint64(id) << idShift, Mask: idMask, Mode: TakeIfFits}
	var buf []byte
	for w.Err() == nil {
		info, err := w.active.Recv(ctx, want, buf)
		header := int(info.Tag &^ idMask)
		switch want.Mode = TakeIfFits; {
		case errors.Is(err, status.ErrTruncated):
			log.Warn("dropped an oversized active message", "id", id, "bytes", info.Length)
		case err != nil:
			// Its sender or this worker has ended.
		case info.Length > MaxHeader+MaxPayload:
			want.Mode = Take
		case info.Length > len(buf):
			buf = make([]byte, max(info.Length, min(2*len(buf), keptMessage)))
		case header > info.Length:
			log.Warn("dropped a malformed active message", "id", id, "bytes", info.Length)
		default:
			w.runHandler(ctx, id, *current.Load(), info.From, buf[:header:header], buf[header:info.Length:info.Length])
			if len(buf) > keptMessage {
				buf = nil
			}
			if w.sharesP && !w.active.holds(want.pattern()) {
				runtime.Gosched() // to whoever waits for the handler's work
			}
		}
	}
}

func (w *Worker) runHandler(ctx context.Context, id uint16, h Handler, from *Endpoint, header, payload []byte) {
	defer w.survive("active message", int(id))
	h(ctx, from, header, payload)
}

// survive, when deferred, logs a panic of a user's handler instead of ending the program.
func (w *Worker) survive(kind string, id int) {
	if value := recover(); value != nil {
		w.context.settings.Log.Error("a handler panicked", "kind", kind, "id", id, "panic", value, "stack", string(debug.Stack()))
	}
}

// ActiveEnvelope addresses an active message on the channel that it returns, and checks its size.
func (e *Endpoint) ActiveEnvelope(id uint16, header, payload int) (*Channel, Envelope, error) {
	if header > MaxHeader || payload > MaxPayload {
		return nil, Envelope{}, fmt.Errorf("%w: a header of %d bytes and a payload of %d, and the most are %d and %d",
			status.ErrLimit, header, payload, MaxHeader, MaxPayload)
	}
	c := e.worker.active
	return c, Envelope{To: e, Channel: c.id, Tag: uint64(id)<<idShift | uint64(header)}, nil
}
