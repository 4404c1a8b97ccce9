package stream

import (
	"context"
	"net"
	"sync"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/wire"
)

// A hub is what the streams of one worker share.
type hub struct {
	worker *engine.Worker

	mu       sync.Mutex
	open     map[*engine.Endpoint]int // streams, with those being opened
	listener *listener                // the latest, which may be closed
}

func hubOf(w *engine.Worker) *hub {
	state := w.StreamState()
	if state.Load() == nil {
		state.CompareAndSwap(nil, &hub{worker: w, open: map[*engine.Endpoint]int{}})
	}
	return state.Load().(*hub)
}

// newConn returns an end that has no peer yet, or nil if e has all that it may.
func (h *hub) newConn(e *engine.Endpoint) *conn {
	h.mu.Lock()
	room := h.open[e] < MaxStreams
	if room {
		h.open[e]++
	}
	h.mu.Unlock()
	if !room {
		return nil
	}
	return &conn{hub: h, endpoint: e, channel: h.worker.NewChannel(wire.ClassStream)}
}

func (h *hub) forget(e *engine.Endpoint) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open[e]--; h.open[e] == 0 {
		delete(h.open, e)
	}
}

// Open returns a new stream to e's peer, once that is in its listener's backlog.
func Open(ctx context.Context, e *engine.Endpoint) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := hubOf(e.Worker()).newConn(e)
	if c == nil {
		return nil, e.Blame(endpointFull.err())
	}
	peer, err := c.ask(ctx)
	if err != nil {
		c.release()
		return nil, e.Blame(err)
	}
	c.start(peer)
	return c, nil
}

// ask returns the channel of the other end.
func (c *conn) ask(ctx context.Context) (uint32, error) {
	requests := c.hub.worker.Streams()
	env := engine.Envelope{To: c.endpoint, Channel: requests.ID(), Tag: uint64(c.channel.ID()), Sync: true}
	if err := requests.Send(ctx, env); err != nil {
		return 0, err
	}
	info, err := c.channel.Recv(ctx, kindAccept.pair(c.endpoint), nil)
	if err != nil {
		return 0, err
	}
	k, value := split(info.Tag)
	if k == kindRefuse {
		return 0, reason(value).err()
	}
	return value, nil
}
