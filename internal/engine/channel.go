package engine

import (
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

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
	failed atomic.Bool // err is set; this is cheaper to ask
	roll

	mu       sync.Mutex
	receives match.Receives[*op]
	messages match.Messages[*message]
	senders  []int // the only ranks that send to c, if that is known
	witness  int   // the place in senders of the last rank seen to live, or at first of this one
}

// A message is one that has arrived, or been offered, and has no receive yet.
type message struct {
	match.Message[*message]
	channel *Channel
	from    *Endpoint
	data    []byte // of an eager one, or the key that an offer came with
	size    int
	place   uint64 // in the order of arrival, while it is out of the queue
	offer   uint32 // the sender's request, or 0
	cost    int32
	class   wire.Class

	withdrawn bool // while it was being pulled
}

// messagePools is by the size of the data, to within a factor of two, since
// credit pays only for a message's length and not for a larger buffer.
var messagePools [17]sync.Pool

func messagePool(size int) *sync.Pool { return &messagePools[bits.Len(uint(max(size, 32)-1))] }

// Info describes a received message.
type Info struct {
	Tag    uint64
	Length int // of the message, which exceeds the buffer's if it was truncated
	From   *Endpoint
}

// A Sink takes the Info of an asynchronous receive, before its request is done.
// Unit is the Receive's.
type Sink interface{ Received(info Info, unit int) }

// NewChannel opens a channel whose sends spend the credit of class.
func (w *Worker) NewChannel(class wire.Class) *Channel {
	w.lock()
	defer w.unlock()
	c := &Channel{worker: w, id: w.newID(), class: class}
	if err := w.Err(); err != nil {
		c.err.Store(err)
		c.failed.Store(true)
	}
	w.channels[c.id] = c
	return c
}

// ID is the number by which peers send to c.
func (c *Channel) ID() uint32 { return c.id }

// Err is nil until c fails or is closed.
func (c *Channel) Err() error {
	if !c.failed.Load() {
		return nil
	}
	return c.err.Load()
}

// Close fails c's sends and receives with err, now and later, and drops its messages.
func (c *Channel) Close(err error) {
	c.worker.lock()
	defer c.worker.unlock()
	c.fail(err)
	if c.worker.channels[c.id] == c {
		delete(c.worker.channels, c.id)
	}
}

// fail is Break under the progress lock.
func (c *Channel) fail(err error) {
	c.mu.Lock()
	first := c.Err() == nil
	if first {
		c.err.Store(err)
		c.failed.Store(true)
	}
	c.mu.Unlock()
	if !first {
		return
	}
	c.worker.vigil.end()
	if c.doom != nil {
		c.doom.Stop()
	}
	c.failSource(nil, err)
	for _, e := range c.worker.allEndpoints() {
		e.abandonAll(err, func(o *op) bool { return o.channel == c })
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for m := range c.messages.All() {
		c.messages.Remove(m)
		m.Value.dismiss(c.refusal())
	}
}

// refusal is what a sender to c is told once c has failed, or is gone and so nil.
func (c *Channel) refusal() error {
	if c != nil && c.class == wire.ClassCollective {
		return c.Err() // its cause is the sender's too
	}
	return errChannelClosed
}

var errChannelClosed = fmt.Errorf("%w: the receiver's communicator has been closed", status.ErrClosed)

// failSource fails the receives that wait for e, or all of them if e is nil.
func (c *Channel) failSource(e *Endpoint, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.receives.All() {
		if e == nil || r.Source == e.number || r.Source == match.AnySource && c.deserted() != nil {
			c.receives.Remove(r)
			r.Value.complete(err)
		}
	}
}

// Expect says that only these ranks send to c. A receive from any peer then
// fails once all of them but the worker's own have.
func (c *Channel) Expect(ranks []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.senders, c.witness = ranks, slices.Index(ranks, c.worker.job.Rank)
}

// deserted is nil until all the other expected ranks have failed. Only a
// connection tells of that, so it keeps one, to a rank that follows this one. The
// caller holds c.mu.
func (c *Channel) deserted() (err error) {
	for range c.senders {
		if e := c.worker.Rank(c.senders[c.witness]); e != c.worker.self {
			if err = e.Err(); err == nil {
				e.Dial()
				return nil
			}
		}
		c.witness = (c.witness + 1) % len(c.senders)
	}
	return err
}
