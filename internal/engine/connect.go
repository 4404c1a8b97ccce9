package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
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

// tryRoutes tries each transport that both ends have, best first.
func (e *Endpoint) tryRoutes(ctx context.Context, address *wire.Address) error {
	w := e.worker
	secret := w.secret
	if len(address.Secret) > 0 {
		secret = address.Secret
	}
	var session *handshake.Session
	greet := func(socket net.Conn) error {
		return guard(ctx, socket, func() (err error) {
			if session, err = handshake.Dial(socket, w.terms(secret), w.peer, e.peer); err != nil {
				return err
			}
			return e.arbitrate(socket)
		})
	}
	failure := &routeError{kind: status.ErrUnavailable}
	for _, t := range w.context.transports {
		i := address.Route(t.Name())
		if i < 0 {
			failure.add(t.Name(), errNotOffered)
			e.passOver(t.Name(), errNotOffered)
			continue
		}
		socket, err := redial(ctx, func() (net.Conn, error) { return t.Dial(ctx, address.Routes[i].Address, greet) })
		if err == nil {
			err = e.open(ctx, t, socket, session, true)
		}
		if err == nil || errors.Is(err, errDuplicate) {
			return err
		}
		failure.kind = status.ErrPeerFailed
		failure.add(t.Name(), err)
		e.passOver(t.Name(), err)
	}
	for _, u := range w.context.unavailable {
		failure.add(u.Name, errors.New(u.Err.Error()))
	}
	return failure
}

var errNotOffered = errors.New("the peer does not offer it")

// passOver keeps the latest reason that a transport did not reach e's peer.
func (e *Endpoint) passOver(name string, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.passed = append(slices.DeleteFunc(e.passed, func(u Unavailable) bool { return u.Name == name }), Unavailable{name, err})
}

// PassedOver lists the transports that this end tried in vain. An end that was
// dialed may have tried none.
func (e *Endpoint) PassedOver() []Unavailable {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.passed)
}

func (w *Worker) terms(secret []byte) handshake.Terms {
	return handshake.Terms{Secret: secret, Encrypt: w.context.settings.Encrypt}
}

// A dropped handshake is tried again so many times, after a pause that doubles.
const (
	redials     = 5
	redialPause = 5 * time.Millisecond
)

// redial calls dial again if the peer dropped its socket during the handshake,
// as one does that has more than MaxStrangers. Any answer is final.
func redial(ctx context.Context, dial func() (net.Conn, error)) (net.Conn, error) {
	for try := 0; ; try++ {
		socket, err := dial()
		// A reset can come so soon that it fails the connect itself.
		dropped := errors.Is(err, handshake.ErrDropped) || errors.Is(err, syscall.ECONNRESET)
		// A transport that tried several places may have had an answer from another.
		answered := errors.Is(err, status.ErrInvalid) || errors.Is(err, status.ErrMismatch) ||
			errors.Is(err, errDuplicate) || errors.Is(err, errGone)
		if !dropped || answered || try == redials {
			return socket, err
		}
		select {
		case <-time.After(redialPause << try):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// A routeError lists each transport with the reason that it did not connect.
type routeError struct {
	kind    error
	reasons []string
	causes  []error
}

func (r *routeError) add(name string, err error) {
	r.reasons, r.causes = append(r.reasons, name+": "+err.Error()), append(r.causes, err)
}

func (r *routeError) Error() string {
	return r.kind.Error() + ": connect: " + strings.Join(r.reasons, "; ")
}

func (r *routeError) Unwrap() []error { return append([]error{r.kind}, r.causes...) }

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

// What each end says of a socket once the handshake is done.
const (
	verdictKeep = iota + 1
	verdictDuplicate
	verdictGone
)

var (
	errDuplicate error = transport.Refusal("another connection is being made")
	errGone      error = transport.Refusal("one end has given the other up for dead")
)

// arbitrate settles whether this socket becomes the pair's one connection, since
// both may have dialed at once. The lesser peer speaks first, so that two
// sockets cannot each be claimed at one end. On success e is claimed.
func (e *Endpoint) arbitrate(socket net.Conn) error {
	first := e.worker.peer.Less(e.peer)
	if !first {
		if err := hear(socket); err != nil {
			return err
		}
	}
	verdict := e.claim()
	_, err := socket.Write([]byte{verdict})
	if verdict != verdictKeep {
		return verdictError(verdict)
	}
	if err == nil && first {
		err = hear(socket)
	}
	if err != nil {
		e.unclaim()
	}
	return err
}

func hear(socket net.Conn) error {
	var verdict [1]byte
	if _, err := io.ReadFull(socket, verdict[:]); err != nil {
		return err
	}
	return verdictError(verdict[0])
}

func verdictError(verdict byte) error {
	switch verdict {
	case verdictKeep:
		return nil
	case verdictDuplicate:
		return errDuplicate
	}
	return errGone
}

func (e *Endpoint) claim() (verdict byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.Err() != nil && e.rank >= 0:
		return verdictGone
	case e.claimed || e.Err() != nil:
		return verdictDuplicate
	}
	e.claimed = true
	return verdictKeep
}

func (e *Endpoint) unclaim() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.claimed = false
}

func (e *Endpoint) isClaimed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.claimed
}
