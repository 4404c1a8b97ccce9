// Package handshake has two workers prove to each other that they know a
// secret, without sending it.
//
//	dialer:   greeting, who it is, whom it wants, its nonce
//	acceptor: greeting, its nonce
//	dialer:   proof
//	acceptor: verdict, proof
//
// A proof is an HMAC of the role and of all that was said before it, so it is
// of no use on another connection. The caller sets the socket's deadline.
package handshake

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// greeting is the same in every version, so that a mismatch can be named.
type greeting struct {
	Magic   [6]byte
	Version uint16
}

var ours = greeting{[6]byte{'o', 'r', 'i', 'e', 'l', 0}, wire.Version}

type (
	nonce [32]byte
	proof [sha256.Size]byte
)

type hello struct {
	From, To wire.Peer
	Nonce    nonce
}

type answer struct {
	Verdict uint8
	Proof   proof
}

const (
	accepted = iota + 1
	wrongSecret
	wrongPeer
)

var (
	errSecret = fmt.Errorf("%w: the two ends have different secrets", status.ErrInvalid)
	errPeer   = fmt.Errorf("%w: the worker there is of another job or rank", status.ErrInvalid)
)

// Dial runs the dialer's side.
func Dial(socket io.ReadWriter, secret []byte, from, to wire.Peer) error {
	h := hello{From: from, To: to}
	rand.Read(h.Nonce[:])
	if err := greet(socket, h); err != nil {
		return err
	}
	var theirs nonce
	if err := readGreeted(socket, &theirs); err != nil {
		return err
	}
	if err := write(socket, prove(secret, "dial", h, theirs)); err != nil {
		return err
	}
	var a answer
	if err := read(socket, &a); err != nil {
		return err
	}
	want := prove(secret, "accept", h, theirs)
	switch {
	case a.Verdict == wrongPeer:
		return errPeer
	case a.Verdict != accepted || !hmac.Equal(a.Proof[:], want[:]):
		return errSecret
	}
	return nil
}

// Accept runs the acceptor's side, and returns who dialed.
func Accept(socket io.ReadWriter, secret []byte, self wire.Peer) (wire.Peer, error) {
	var mine nonce
	rand.Read(mine[:])
	var h hello
	err := readGreeted(socket, &h)
	// A dialer of another version is greeted too, so that it can say what is wrong.
	if greetErr := greet(socket, mine); err == nil {
		err = greetErr
	}
	var got proof
	if err == nil {
		err = read(socket, &got)
	}
	if err != nil {
		return wire.Peer{}, err
	}
	switch want := prove(secret, "dial", h, mine); {
	case !hmac.Equal(got[:], want[:]):
		_ = write(socket, answer{Verdict: wrongSecret})
		return wire.Peer{}, errSecret
	case h.To != self || h.From == self:
		_ = write(socket, answer{Verdict: wrongPeer})
		return wire.Peer{}, errPeer
	}
	return h.From, write(socket, answer{accepted, prove(secret, "accept", h, mine)})
}

func prove(secret []byte, role string, h hello, acceptor nonce) (p proof) {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(role))
	_, _ = write(mac, ours), write(mac, h) // a hash takes every write
	mac.Write(acceptor[:])
	mac.Sum(p[:0])
	return p
}

func greet[T any](w io.Writer, body T) error {
	return write(w, struct {
		greeting
		Body T
	}{ours, body})
}

func readGreeted[T any](r io.Reader, body *T) error {
	var g greeting
	switch err := read(r, &g); {
	case err != nil:
		return err
	case !bytes.Equal(g.Magic[:], ours.Magic[:]):
		return fmt.Errorf("%w: the other end is not an Oriel worker", status.ErrInvalid)
	case g.Version != ours.Version:
		return fmt.Errorf("%w: the other end speaks protocol version %d and this one version %d: build both with the same Oriel",
			status.ErrMismatch, g.Version, ours.Version)
	}
	return read(r, body)
}

func read[T any](r io.Reader, v *T) error {
	if err := binary.Read(r, binary.LittleEndian, v); err != nil {
		return fmt.Errorf("handshake: %w", err)
	}
	return nil
}

func write[T any](w io.Writer, v T) error { return binary.Write(w, binary.LittleEndian, v) }
