package engine

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/oriel-hpc/oriel/internal/handshake"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/wire"
)

// listening is the part of a worker that peers connect to. A worker whose
// address nobody has asked for does not listen.
type listening struct {
	listenOnce sync.Once
	listeners  []transport.Listener
	address    []byte
	listenErr  error
}

// Address starts to listen, and returns what a peer passes to Connect. The
// error names the transports that the address lacks because they cannot listen.
func (w *Worker) Address() ([]byte, error) {
	w.listenOnce.Do(func() {
		a := wire.Address{Peer: w.peer}
		if w.job == nil && w.context.settings.Secret == nil {
			a.Secret = w.secret
		}
		for _, t := range w.context.transports {
			l, err := t.Listen(w.job != nil && w.job.OneHost)
			if err != nil {
				w.listenErr = errors.Join(w.listenErr, err)
				continue
			}
			w.listeners = append(w.listeners, l)
			a.Routes = append(a.Routes, wire.Route{Transport: t.Name(), Address: l.Address()})
			w.spawn(func() { w.acceptAll(t, l) })
		}
		w.address = a.Encode()
	})
	return w.address, w.listenErr
}

func (w *Worker) stopListening() {
	w.listenOnce.Do(func() {})
	for _, l := range w.listeners {
		_ = l.Close()
	}
}

// acceptPause is the rest after a failed accept, such as one for want of descriptors.
const acceptPause = 50 * time.Millisecond

func (w *Worker) acceptAll(t transport.Transport, l net.Listener) {
	for failing := false; ; {
		socket, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			if !failing {
				w.context.settings.Log.Warn("cannot accept a connection", "transport", t.Name(), "error", err)
			}
			time.Sleep(acceptPause)
		case !w.spawn(func() { w.accept(t, socket) }):
			_ = socket.Close()
		}
		failing = err != nil
	}
}

func (w *Worker) accept(t transport.Transport, socket net.Conn) {
	ctx, cancel := context.WithTimeout(w.life, w.context.settings.PeerTimeout)
	defer cancel()
	var e *Endpoint
	err := guard(ctx, socket, func() error {
		peer, err := handshake.Accept(socket, w.secret, w.peer)
		if err != nil {
			return err
		}
		e = w.endpoint(peer)
		return e.arbitrate(socket)
	})
	if err == nil {
		err = e.open(ctx, t, socket, false)
	} else {
		_ = socket.Close()
	}
	if err == nil {
		return
	}
	w.context.settings.Log.Debug("dropped a connection", "transport", t.Name(), "error", err)
	if e != nil && e.rank < 0 {
		e.discardIfUnused(err)
	}
}

// discardIfUnused forgets a peer whose attempt to connect came to nothing.
func (e *Endpoint) discardIfUnused(cause error) {
	e.worker.lock()
	defer e.worker.unlock()
	e.mu.Lock()
	unused := !e.claimed && !e.dialing
	e.mu.Unlock()
	if unused {
		e.end(e.lost(cause))
	}
}
