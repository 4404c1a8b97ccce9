package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	uatomic "go.uber.org/atomic"

	"github.com/oriel-hpc/oriel/internal/match"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// A Channel is a space of tags in which messages meet receives. Each worker
// numbers its own, and a sender names the receiver's.
type Channel struct {
	worker *Worker
	id     uint32
	class  wire.Class
	err    uatomic.Error

	mu       sync.Mutex
	receives match.Receives[*op]
	messages match.Messages[*message]
}

// A message is one that has arrived, or been offered, and has no receive yet.
type message struct {
	match.Message[*message]
	channel *Channel
	from    *Endpoint
	data    []byte // of an eager one
	size    int
	place   uint64 // in the order of arrival, while it is out of the queue
	offer   uint32 // the sender's request, or 0
	cost    int32
	class   wire.Class
}

var messagePool = sync.Pool{New: func() any { return new(message) }}

// Info describes a received message.
type Info struct {
	Tag    uint64
	Length int // of the message, which exceeds the buffer's if it was truncated
	From   *Endpoint
}

// A Sink takes the Info of an asynchronous receive, before its request is done.
type Sink interface{ Received(Info) }

// NewChannel opens a channel whose sends spend the credit of class.
func (w *Worker) NewChannel(class wire.Class) *Channel {
	w.lock()
	defer w.unlock()
	c := &Channel{worker: w, id: w.newID(), class: class}
	if err := w.Err(); err != nil {
		c.err.Store(err)
	}
	w.channels[c.id] = c
	return c
}

// ID is the number by which peers send to c.
func (c *Channel) ID() uint32 { return c.id }

// Err is nil until c fails or is closed.
func (c *Channel) Err() error { return c.err.Load() }

// Close fails c's sends and receives with err, now and later, and drops its messages.
func (c *Channel) Close(err error) {
	c.worker.lock()
	defer c.worker.unlock()
	c.fail(err)
}

// fail is Close under the progress lock.
func (c *Channel) fail(err error) {
	c.mu.Lock()
	first := c.Err() == nil
	if first {
		c.err.Store(err)
	}
	c.mu.Unlock()
	if !first {
		return
	}
	delete(c.worker.channels, c.id)
	c.failSource(nil, err)
	for _, e := range c.worker.allEndpoints() {
		e.abandonAll(err, func(o *op) bool { return o.channel == c })
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for m := range c.messages.All() {
		c.messages.Remove(m)
		m.Value.dismiss(errChannelClosed)
	}
}

var errChannelClosed = fmt.Errorf("%w: the receiver's communicator has been closed", status.ErrClosed)

// failSource fails the receives that wait for e, or all of them if e is nil.
func (c *Channel) failSource(e *Endpoint, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.receives.All() {
		if e == nil || r.Source == e.number {
			c.receives.Remove(r)
			r.Value.complete(err)
		}
	}
}

// Recv receives the first message with got&mask == tag&mask, from one peer or,
// if from is nil, any.
func (c *Channel) Recv(ctx context.Context, from *Endpoint, tag, mask uint64, buf []byte) (Info, error) {
	o := c.worker.newOp(false)
	dst, staged := o.destination(buf)
	c.start(o, from, tag, mask, dst)
	err := o.wait(ctx)
	info := o.info
	if staged {
		copy(buf, dst[:min(len(dst), info.Length)])
	}
	return info, o.release(err)
}

// RecvAsync starts a Recv. Sink may be nil.
func (c *Channel) RecvAsync(from *Endpoint, tag, mask uint64, buf []byte, sink Sink) Request {
	o := c.worker.newOp(true)
	o.sink = sink
	r := o.request(receiveRequest)
	c.start(o, from, tag, mask, buf)
	return r
}

func pattern(from *Endpoint, tag, mask uint64) match.Pattern {
	if from == nil {
		return match.Pattern{Tag: tag, Mask: mask, Source: match.AnySource}
	}
	return match.Pattern{Tag: tag, Mask: mask, Source: from.number}
}

func (c *Channel) start(o *op, from *Endpoint, tag, mask uint64, dst []byte) {
	o.channel, o.dst, o.sender = c, dst, from
	o.receive.Pattern, o.receive.Value = pattern(from, tag, mask), o
	if from != nil {
		from.Dial() // only a connection tells of the sender's death
	}
	c.post(o)
}

// post matches a receive with a waiting message, or else queues it.
func (c *Channel) post(o *op) {
	c.mu.Lock()
	err := c.Err()
	if m := c.messages.Find(o.receive.Pattern); m != nil && err == nil {
		m.Value.place = c.messages.Remove(m)
		c.mu.Unlock()
		m.Value.deliver(o)
		return
	}
	if err == nil && o.sender != nil {
		err = o.sender.Err()
	}
	if err == nil {
		c.receives.Restore(&o.receive)
	}
	c.mu.Unlock()
	if err != nil {
		o.complete(err)
	}
}

// unpost fails a receive if it is still queued.
func (c *Channel) unpost(o *op, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.receives.Remove(&o.receive) {
		if o.sender != nil {
			err = o.sender.Blame(err)
		}
		o.complete(err)
	}
}

// restore gives a message whose receive gave up to the next one.
func (c *Channel) restore(m *message) {
	c.mu.Lock()
	r := c.receives.Take(m.Tag, m.Source)
	if r == nil {
		c.messages.Restore(&m.Message, m.place)
	}
	c.mu.Unlock()
	if r != nil {
		m.deliver(r.Value)
	}
}

// deliver gives m to a receive that matched it.
func (m *message) deliver(o *op) {
	if m.offer != 0 && min(m.size, len(o.dst)) > 0 {
		m.from.pull(o, m)
		return
	}
	copy(o.dst, m.data)
	m.received(o)
}

// received ends m's life once its bytes are with the receive.
func (m *message) received(o *op) {
	info := Info{m.Tag, m.size, m.from}
	m.dismiss(nil)
	o.received(info)
}

// dismiss returns what m holds, and tells a sender that waits how it ended.
func (m *message) dismiss(err error) {
	if m.offer != 0 && err != nil {
		m.from.tell(errorReply(m.offer, 1, err))
	} else if m.offer != 0 {
		m.from.tell(wire.Header{Type: wire.Reply, ID: m.offer, Offset: 1}, nil)
	}
	m.from.refund(m.class, int(m.cost))
	m.channel, m.from = nil, nil
	messagePool.Put(m)
}

func (o *op) received(info Info) {
	o.info = info
	if o.sink != nil {
		o.sink.Received(info)
	}
	if info.Length > len(o.dst) {
		o.complete(info.From.Blame(fmt.Errorf("%w: the message has %d bytes and the buffer %d",
			status.ErrTruncated, info.Length, len(o.dst))))
		return
	}
	o.complete(nil)
}

// pulled finishes a receive whose pull has been answered.
func (c *Channel) pulled(o *op) {
	m := o.message
	switch {
	case o.failure == nil:
		m.received(o)
	case errors.Is(o.failure, wire.ErrWithdrawn):
		m.dismiss(nil)
		o.endpoint, o.message, o.failure, o.got = nil, nil, nil, 0
		c.post(o)
	default:
		m.dismiss(o.failure)
		o.complete(o.failure)
	}
}
