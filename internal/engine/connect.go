package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/oriel-hpc/oriel/internal/handshake"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/transport/encrypted"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// Connect returns the endpoint for the worker at an address, once it is up.
func (w *Worker) Connect(ctx context.Context, address []byte) (*Endpoint, error) {
	a, err := wire.ParseAddress(slices.Clone(address))
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err // a dial might finish before the wait for it had looked at ctx
	}
	e := w.endpoint(a.Peer)
	e.startDial(a)
	return e, e.awaitUp(ctx)
}

// Ready connects to a rank if that has not been done, and waits for it.
func (e *Endpoint) Ready(ctx context.Context) error {
	if e.Up() {
		return nil
	}
	e.Dial()
	return e.awaitUp(ctx)
}

// Dial starts to connect to a rank, if that has not been done.
func (e *Endpoint) Dial() {
	if !e.Up() && e.rank >= 0 {
		e.startDial(nil)
	}
}

func (e *Endpoint) awaitUp(ctx context.Context) error {
	// Other goroutines do the connecting, so there is nothing to poll for.
	if err := e.worker.parkFor(ctx, e.cause("connect"), func() bool { return e.Up() || e.Err() != nil }, &e.event); err != nil {
		return e.Blame(err)
	}
	return e.Err()
}

func (e *Endpoint) startDial(address *wire.Address) {
	e.mu.Lock()
	start := !e.dialing && e.conn == nil && e.Err() == nil
	e.dialing = true
	e.mu.Unlock()
	w := e.worker
	if !start {
		return
	}
	w.spawn(func() {
		ctx, cancel := w.patiently(w.life)
		defer cancel()
		if err := e.dial(ctx, address); err != nil {
			w.lock()
			defer w.unlock()
			if !e.Up() {
				e.end(e.Blame(err))
			}
		}
	})
}

// retryAfter is how long a dialer leaves another socket to bring its endpoint up.
const retryAfter = 20 * time.Millisecond

func (e *Endpoint) dial(ctx context.Context, address *wire.Address) error {
	w := e.worker
	if address == nil {
		encoded, err := w.job.Address(ctx, e.rank)
		if err == nil {
			address, err = wire.ParseAddress(encoded)
		}
		if err != nil {
			// The launcher is at fault, if anyone, so its error is kept only as words.
			failure := &routeError{kind: status.ErrPeerFailed}
			failure.add("fetch its address", errors.New(err.Error()))
			return failure
		}
	}
	settled := func() bool { return e.Up() || e.Err() != nil }
	for !settled() {
		err := errDuplicate
		if !e.isClaimed() {
			err = e.tryRoutes(ctx, address)
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return w.unanswered(err)
		case !errors.Is(err, errDuplicate) && !e.isClaimed():
			return err
		}
		pause, cancel := context.WithTimeout(ctx, retryAfter)
		_ = w.park(pause, settled, &e.event)
		cancel()
	}
	return nil
}

// unanswered is the error for a peer that took too long to connect. The caller's
// own deadline has not passed, so the cause is kept only as words.
func (w *Worker) unanswered(cause error) error {
	return fmt.Errorf("%w: connect: no answer within %v (ORIEL_PEER_TIMEOUT): %s",
		status.ErrPeerFailed, w.context.settings.PeerTimeout, cause.Error())
}

// guard runs talk, and interrupts its use of the socket when ctx ends.
func guard(ctx context.Context, socket net.Conn, talk func() error) error {
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })()
	return talk()
}

// open makes a socket for which e is claimed into e's connection.
func (e *Endpoint) open(ctx context.Context, t transport.Transport, socket net.Conn, session *handshake.Session, dialed bool) error {
	var (
		conn transport.Conn
		err  error
	)
	// Only a Unix socket is known to stay on this host.
	if _, local := socket.(*net.UnixConn); local || !e.worker.context.settings.Encrypt {
		conn, err = t.Open(ctx, socket, dialed)
	} else {
		conn, err = openEncrypted(ctx, t, socket, session.Key(), dialed)
	}
	if err != nil {
		e.unclaim()
		return err
	}
	e.attach(conn, t.Name())
	return nil
}

func openEncrypted(ctx context.Context, t transport.Transport, socket net.Conn, key []byte, dialed bool) (transport.Conn, error) {
	var session *encrypted.Session
	err := guard(ctx, socket, func() (err error) {
		session, err = encrypted.Handshake(socket, key, dialed)
		return err
	})
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	conn, err := t.Open(ctx, socket, dialed)
	if err != nil {
		return nil, err
	}
	return session.Wrap(conn)
}
