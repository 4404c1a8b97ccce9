// Package stream makes net.Conns of tagged messages.
//
// Each end of a stream receives on a channel of its own, and sends through the
// worker's well-known one, so that closing an end drops what it has not read
// and nothing that it has written. A writer may have one window of unread
// bytes at its peer, so a stream that nobody reads holds up no other.
//
// The opener sends its channel's ID to the peer's well-known channel, and the
// answer holds the peer's. Both sends are synchronous: a request whose opener
// gives up is taken back, and an answer that comes too late fails.
package stream

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

const (
	// MaxStreams is how many streams an endpoint may have, whichever side opened
	// them. Their windows fill half of the class's allowance, which leaves room
	// for the messages that carry no data.
	MaxStreams = 2048

	// Backlog is how many streams may wait for a listener's Accept.
	Backlog = 1024

	// window bounds the cost of the messages that a reader has not taken.
	window = 256 << 10

	// refundAt is how much credit a reader gathers before it returns it. What it
	// withholds must leave the writer room for a whole chunk.
	refundAt = window / 4

	// A chunk is sent eagerly, so it arrives whether or not the peer reads.
	chunkSize = min(engine.EagerLimit, window/8)
)

// cost is what a message of n bytes takes from the window.
func cost(n int) int { return n + wire.Overhead }

// A kind is the upper half of a tag, whose lower half is a value. Kinds come in
// pairs that differ in the last bit, and one receive waits for either of a pair.
type kind uint32

const (
	kindData kind = iota + 2 // to the reader
	kindEnd                  // to the reader: the value is a reason

	kindCredit // to the writer: the value is added to its window
	kindGone   // to the writer: nothing more will be read

	kindAccept // to the opener: the value is the peer's channel
	kindRefuse // to the opener: the value is a reason
)

func (k kind) tag(value uint32) uint64 { return uint64(k)<<32 | uint64(value) }

func split(tag uint64) (kind, uint32) { return kind(tag >> 32), uint32(tag) }

// pair asks for a message from e of kind k or of its partner.
func (k kind) pair(e *engine.Endpoint) engine.Receive {
	return engine.Receive{From: e, Tag: k.tag(0), Mask: ^uint64(1<<33 - 1)}
}

// tell sends a message with no data to a channel of e's. It never waits.
func tell(ctx context.Context, e *engine.Endpoint, channel uint32, k kind, value uint32) error {
	_, err := e.Worker().Streams().SendAsync(ctx, engine.Envelope{To: e, Channel: channel, Tag: k.tag(value), Unhindered: true})
	return err
}

// A reason says why a stream was refused, or has ended.
type reason uint32

const (
	finished reason = iota
	notListening
	backlogFull
	endpointFull
)

func (r reason) err() error {
	switch r {
	case finished:
		return io.EOF
	case notListening:
		return fmt.Errorf("%w: the peer's stream listener has been closed", status.ErrClosed)
	case backlogFull:
		return fmt.Errorf("%w: the peer has %d streams that it has yet to accept", status.ErrLimit, Backlog)
	case endpointFull:
		return fmt.Errorf("%w: an endpoint may have %d streams open", status.ErrLimit, MaxStreams)
	}
	return errProtocol
}

var (
	errClosed      = fmt.Errorf("%w: %w", status.ErrClosed, net.ErrClosed)
	errWriteClosed = fmt.Errorf("%w: the stream has been closed for writing", status.ErrClosed)
	errPeerClosed  = fmt.Errorf("%w: the peer has closed the stream", status.ErrClosed)
	errProtocol    = fmt.Errorf("%w: the peer broke the stream protocol", status.ErrInvalid)
)
