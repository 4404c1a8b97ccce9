package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/handshake"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// A Door takes clients that know only a host, a port and the secret.
//
//	both:    the handshake
//	client:  its greeting
//	server:  a refusal, or its address
//	client:  whether it has connected to that address, or takes this socket instead
//
// The socket is the last resort, so a client that can reach nothing but the
// door's port still connects. The notes are sealed whatever ENCRYPT says, since
// an address may hold a job's secret.
type Door struct {
	worker   *Worker
	listener net.Listener
	oneHost  bool
	knocks   chan *Knock
	life     context.Context
	close    context.CancelFunc
}

// A Knock is a client that has proved the secret, and waits for an answer.
type Knock struct {
	door     *Door
	socket   net.Conn
	session  *handshake.Session
	greeting []byte
	answered sync.Once
	release  func() // stops the socket from being closed for want of an answer
}

// MaxGreeting is the size of the largest greeting.
const MaxGreeting = 4 << 10

// The kinds of note on a door's socket.
const (
	noteGreeting = iota + 1
	noteRefusal
	noteAddress
	noteConnected
	noteThisSocket
)

// anyWorker is whom a client asks for, as it cannot know who is behind the door.
var anyWorker = wire.Peer{Rank: -2}

var (
	errNoSecret   = fault.Invalid("both ends need the same secret: set ORIEL_SECRET or ORIEL_SECRET_FILE")
	errDoorClosed = fmt.Errorf("%w: the listener has been closed", status.ErrClosed)
	errAnswered   = fault.Invalid("the request has been answered already")
)

// OpenDoor listens at a host and port.
func (w *Worker) OpenDoor(ctx context.Context, address string) (*Door, error) {
	if w.context.settings.Secret == nil {
		return nil, errNoSecret
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, netFailure(ctx, status.ErrUnavailable, err)
	}
	d := &Door{worker: w, listener: l, oneHost: l.Addr().(*net.TCPAddr).IP.IsLoopback(), knocks: make(chan *Knock)}
	d.life, d.close = context.WithCancel(w.life)
	context.AfterFunc(d.life, func() { _ = l.Close() })
	if !w.spawn(func() { w.acceptAll("door", l, d.admit) }) {
		return nil, w.Err()
	}
	return d, nil
}

// netFailure gives an error of package net its kind.
func netFailure(ctx context.Context, kind, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if _, malformed := errors.AsType[*net.AddrError](err); malformed {
		kind = status.ErrInvalid
	}
	return fmt.Errorf("%w: %w", kind, err)
}

// Worker returns the worker that clients connect to.
func (d *Door) Worker() *Worker { return d.worker }

// Addr is where d listens.
func (d *Door) Addr() net.Addr { return d.listener.Addr() }

// Close turns away the clients that have not been taken by Next.
func (d *Door) Close() {
	d.close()
	_ = d.listener.Close() // now, so that the port is free on return
}

func (d *Door) admit(socket net.Conn, proved func()) {
	w := d.worker
	ctx, cancel := context.WithTimeout(d.life, w.context.settings.PeerTimeout)
	defer cancel()
	k := &Knock{door: d, socket: socket}
	err := guard(ctx, socket, func() (err error) {
		if k.session, err = handshake.Accept(socket, w.terms(w.context.settings.Secret), anyWorker, proved); err == nil {
			_, k.greeting, err = k.session.ReadNote(socket, MaxGreeting)
		}
		return err
	})
	proved()
	if err == nil {
		// The client waits no longer than this for its answer.
		patience, end := context.WithTimeout(w.life, w.context.settings.PeerTimeout+linger)
		stop := context.AfterFunc(patience, func() { _ = socket.Close() })
		k.release = func() { stop(); end() }
		select {
		case d.knocks <- k:
			return
		case <-ctx.Done():
			_ = k.Refuse("the server is not accepting clients")
		}
	}
	_ = socket.Close()
	w.context.settings.Log.Debug("dropped a client", "from", socket.RemoteAddr(), "error", err)
}

// Next waits for a client.
func (d *Door) Next(ctx context.Context) (*Knock, error) {
	select {
	case k := <-d.knocks:
		return k, nil
	case <-d.life.Done():
		return nil, errDoorClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Worker returns the worker that the client wants.
func (k *Knock) Worker() *Worker { return k.door.worker }

// Greeting is what the client sent.
func (k *Knock) Greeting() []byte { return k.greeting }

// From is the client's host and port.
func (k *Knock) From() net.Addr { return k.socket.RemoteAddr() }

// Refuse turns the client away, and tells it why if it still listens.
func (k *Knock) Refuse(reason string) error {
	err := errAnswered
	k.answered.Do(func() {
		k.release()
		_ = k.socket.SetDeadline(time.Now().Add(linger))
		_ = k.session.WriteNote(k.socket, noteRefusal, []byte(reason[:min(len(reason), wire.MaxText)]))
		_, err = k.socket.Close(), nil
	})
	return err
}

// Accept returns the client's endpoint once it is up.
func (k *Knock) Accept(ctx context.Context) (e *Endpoint, err error) {
	err = errAnswered
	k.answered.Do(func() {
		defer k.release()
		e = k.door.worker.endpoint(k.session.Peer)
		done := e.await()
		if err = k.accept(ctx, e); err == nil && e.Err() != nil {
			e = cmp.Or(k.door.worker.existing(k.session.Peer), e) // that may have been the client's last connection
		}
		if done(); err != nil {
			e.discardIfUnused(err)
			if err = cmp.Or(ctx.Err(), err); ctx.Err() == nil && !errors.Is(err, status.ErrPeerFailed) {
				err = fmt.Errorf("%w: the client went away: %s", status.ErrPeerFailed, err.Error())
			}
		}
	})
	return e, err
}

func (k *Knock) accept(ctx context.Context, e *Endpoint) error {
	w := e.worker
	ctx, cancel := context.WithTimeout(ctx, w.context.settings.PeerTimeout)
	defer cancel()
	address := wire.Address{Peer: w.peer}
	if w.job != nil {
		address.Secret = w.secret // the client has proved the setting's, which may differ
	}
	var last transport.Transport
	for _, t := range w.context.transports {
		route := wire.Route{Transport: t.Name()}
		if adopts(t, k.socket) {
			last = t
		} else if route.Address, _ = w.listen(t, k.door.oneHost); route.Address == nil {
			continue
		}
		address.Routes = append(address.Routes, route)
	}
	var choice byte
	err := guard(ctx, k.socket, func() (err error) {
		if err = k.session.WriteNote(k.socket, noteAddress, address.Encode()); err == nil {
			choice, _, err = k.session.ReadNote(k.socket, 0)
		}
		if err == nil && choice == noteThisSocket && last != nil {
			return e.arbitrate(k.socket)
		}
		return err
	})
	if err == nil && choice == noteThisSocket && last != nil {
		return e.open(ctx, last, k.socket, k.session, false)
	}
	_ = k.socket.Close()
	if err != nil && !errors.Is(err, errDuplicate) {
		return err
	}
	// A client that has come and gone already may have left messages, so it counts.
	if err := e.awaitUp(ctx); e.Transport() == "" {
		return err
	}
	return nil
}

func adopts(t transport.Transport, socket net.Conn) bool {
	adopter, ok := t.(transport.Adopter)
	return ok && adopter.Adopts(socket)
}
