package stream

import (
	"context"
	"sync"

	"github.com/oriel-hpc/oriel/internal/engine"
)

// reader is the receiving half of a conn.
type reader struct {
	deadline deadline

	mu     sync.Mutex // held for a whole Read
	buffer *[chunkSize]byte
	rest   []byte // of a message that did not fit its Read, in buffer
	owed   int    // credit that the writer has yet to get back
	err    error  // how the stream ended
}

// Read returns bytes of one message, which goes straight to p if it fits.
func (c *conn) Read(p []byte) (n int, err error) {
	r := &c.in
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, err := r.deadline.context()
	for err == nil && n == 0 && len(p) > 0 {
		switch {
		case len(r.rest) > 0:
			n = r.drain(p)
		case r.err != nil:
			err = r.err
		default:
			n, err = c.receive(ctx, p)
		}
	}
	return n, c.explain(ctx, "read", err)
}

func (r *reader) drain(p []byte) int {
	n := copy(p, r.rest)
	if r.rest = r.rest[n:]; len(r.rest) == 0 {
		buffers.Put(r.buffer)
		r.buffer, r.rest = nil, nil
	}
	return n
}

// receive takes the next message, into p or else into the reader's own state.
func (c *conn) receive(ctx context.Context, p []byte) (n int, err error) {
	r := &c.in
	if err := c.established(ctx); err != nil {
		return 0, err
	}
	c.refund(ctx) // in case a deadline cut the last one short
	want := kindData.pair(c.endpoint)
	want.Mode = engine.TakeIfFits
	info, err := c.channel.Recv(ctx, want, p)
	if err != nil {
		return 0, err
	}
	switch k, value := split(info.Tag); {
	case k == kindEnd:
		r.err = reason(value).err()
		return 0, nil
	case info.Length > chunkSize:
		r.err = errProtocol
		return 0, nil
	case info.Length <= len(p):
		n = info.Length
	default:
		buffer := buffers.Get().(*[chunkSize]byte)
		if info, err = c.channel.Recv(ctx, kindData.pair(c.endpoint), buffer[:]); err != nil {
			return 0, err
		}
		r.buffer, r.rest = buffer, buffer[:info.Length]
	}
	r.owed += cost(info.Length)
	c.refund(ctx)
	return n, nil
}

// refund returns credit, once there is enough to be worth a message. A failed
// connection is left for a receive to report, after the data that came before.
func (c *conn) refund(ctx context.Context) {
	if r := &c.in; r.owed >= refundAt && tell(ctx, c.endpoint, c.peer, kindCredit, uint32(r.owed)) == nil {
		r.owed = 0
	}
}
