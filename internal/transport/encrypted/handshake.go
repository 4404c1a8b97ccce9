// Package encrypted runs TLS 1.3 over a connection whose socket carries its
// stream. There are no certificates to manage: both ends hold one key, derive
// from it a signing key for each role, and accept the other role's alone.
package encrypted

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// A Session is a finished TLS handshake.
type Session struct {
	tls  *tls.Conn
	pipe *pipe
}

// Handshake runs TLS's handshake on a socket, and reads no further than its
// end. Both ends call it, and dialed is true at one. The caller sets the
// socket's deadline, and still owns it.
func Handshake(socket net.Conn, key []byte, dialed bool) (*Session, error) {
	config, err := configure(key, dialed)
	if err != nil {
		return nil, failure(err)
	}
	s := &Session{pipe: &pipe{Conn: socket, handshaking: true}}
	if dialed {
		s.tls = tls.Client(s.pipe, config)
	} else {
		s.tls = tls.Server(s.pipe, config)
	}
	if err := s.tls.Handshake(); err != nil {
		return nil, failure(err)
	}
	s.pipe.handshaking = false
	return s, nil
}

// Wrap encrypts the Conn that the session's socket has become. It owns inner
// from then on, also when it fails.
func (s *Session) Wrap(inner transport.Conn) (transport.Conn, error) {
	if !inner.Traits().Socket {
		return nil, errors.Join(fmt.Errorf("%w: the transport cannot be encrypted", status.ErrUnavailable), inner.Close())
	}
	return &conn{Conn: inner, Session: *s}, nil
}

func configure(key []byte, dialed bool) (*tls.Config, error) {
	own, peer := signingKey(key, dialed), signingKey(key, !dialed).Public().(ed25519.PublicKey)
	blank := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, own.Public(), own)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		ClientAuth:                  tls.RequireAnyClientCert,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true, // Send counts on one record for each write

		// There is no chain or name to verify. TLS proves that the peer holds
		// the key in its certificate, and that key is all that matters.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the other end has a different key")
			}
			return nil
		},
	}, nil
}

func signingKey(key []byte, dialer bool) ed25519.PrivateKey {
	role := "acceptor"
	if dialer {
		role = "dialer"
	}
	seed, _ := hkdf.Key(sha256.New, key, nil, role, ed25519.SeedSize) // fails only for a far longer seed
	return ed25519.NewKeyFromSeed(seed)
}

// failure keeps the cause as words, so that no EOF within TLS passes for the peer's hanging up.
func failure(cause error) error {
	return fmt.Errorf("%w: encryption: %s", status.ErrPeerFailed, cause.Error())
}
