package engine

import (
	"context"
	"encoding/binary"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/wire"
)

// EagerLimit is the size of the largest message that is sent without asking.
// A larger one is offered, and stays with its sender until a receive pulls it.
const EagerLimit = wire.MaxInline

func eager(n int) bool { return n <= EagerLimit }

// maxOffer is the most that an offer holds: the message's size, and a key to its bytes.
const maxOffer = 8 + transport.MaxLoanKey

// An Envelope says where a message goes.
type Envelope struct {
	To      *Endpoint
	Channel uint32 // the receiver's
	Tag     uint64
	Sync    bool // the send ends only once a receive has the message

	// Busy says that the sender has copying of its own to do meanwhile, so the
	// receiver had better fetch the bytes by itself.
	Busy bool

	// Unhindered starts without waiting for room, for a caller that bounds its sends itself.
	Unhindered bool
}

// lends reports whether an offer may come with a key by which the receiver reads the bytes itself.
func (env *Envelope) lends() bool { return env.Busy && env.To.Up() && env.To.lender != nil }

// Send sends one message made of parts, and returns when they may be reused.
func (c *Channel) Send(ctx context.Context, env Envelope, parts ...[]byte) error {
	if c.sendAtOnce(&env, parts) {
		return nil
	}
	if err := env.To.Ready(ctx); err != nil {
		return err
	}
	o := c.worker.newOp(false)
	for _, part := range parts {
		o.parts = append(o.parts, o.source(part))
	}
	c.submit(o, &env)
	return o.release(o.wait(ctx, c.cause("send", env.To)))
}

// SendAsync starts a Send.
func (c *Channel) SendAsync(ctx context.Context, env Envelope, parts ...[]byte) (Request, error) {
	if c.sendAtOnce(&env, parts) {
		return Request{}, nil
	}
	env.To.Dial()
	if !env.Unhindered {
		if err := env.To.AwaitRoom(ctx, c.class); err != nil {
			return Request{}, err
		}
	}
	o := c.worker.newOp(true)
	o.parts = append(o.parts, parts...)
	r := o.request(sendRequest, env.To)
	c.submit(o, &env)
	return r.started()
}

func (c *Channel) header(env *Envelope) wire.Header {
	return wire.Header{Type: wire.Eager, Kind: uint8(c.class), Target: env.Channel, Offset: env.Tag}
}

func totalLength(parts [][]byte) (n int) {
	for _, part := range parts {
		n += len(part)
	}
	return n
}

// SendShort is a Send that needs no waiting, or else reports false. Most short ones do not.
func (c *Channel) SendShort(e *Endpoint, channel uint32, tag uint64, data []byte) (sent bool) {
	if len(data) > transport.MaxShort || c.failed.Load() {
		return false
	}
	h := wire.Header{Type: wire.Eager, Kind: uint8(c.class), Length: uint32(len(data)), Target: channel, Offset: tag}
	e.mu.Lock()
	if sent = e.credit[c.class] >= h.Cost() && e.queues[c.class].head == nil && e.sendShort(&h, data); sent {
		e.credit[c.class] -= h.Cost()
	}
	e.mu.Unlock()
	return sent
}

func (c *Channel) sendAtOnce(env *Envelope, parts [][]byte) bool {
	if len(parts) == 2 && len(parts[0]) == 0 {
		parts = parts[1:] // an active message with no header
	}
	if len(parts) == 1 && !env.Sync && c.SendShort(env.To, env.Channel, env.Tag, parts[0]) {
		return true
	}
	n := totalLength(parts)
	if n > copyLimit || env.Sync || c.Err() != nil {
		return false
	}
	e, h := env.To, c.header(env)
	h.Length = uint32(n)
	e.mu.Lock()
	sent := e.tryAdd(&h, c.class, nil)
	if sent {
		for _, part := range parts {
			e.out.extend(part)
		}
		e.write()
	}
	e.mu.Unlock()
	return sent
}

func (c *Channel) submit(o *op, env *Envelope) {
	o.channel, o.head, o.size = c, c.header(env), totalLength(o.parts)
	switch {
	case !eager(o.size) || env.Sync:
		o.head.Type, o.replied = wire.Offer, true
		o.src = binary.LittleEndian.AppendUint64(o.terms[:0], uint64(o.size))
		if len(o.parts) == 1 && env.lends() {
			o.src = env.To.lender.Lend(o.src, o.parts[0])
		}
		o.offer = o.head
	case len(o.parts) == 1:
		o.src = o.parts[0]
	default:
		o.src = o.stage(o.size)[:0]
		for _, part := range o.parts {
			o.src = append(o.src, part...)
		}
	}
	o.left = len(o.src)
	env.To.submit(o, false)
}

// onMessage takes in an Eager or Offer frame. The caller holds the progress lock.
func (e *Endpoint) onMessage(h *wire.Header, payload []byte) error {
	if e.worker.vigil.takes(e, h, payload) {
		e.finish(h)
		return nil
	}
	size := len(payload)
	if h.Type == wire.Offer {
		if size < 8 || size > maxOffer || h.ID == 0 || int64(binary.LittleEndian.Uint64(payload)) < 0 {
			return broke(fault.Invalid("a bad offer"))
		}
		size, payload = int(binary.LittleEndian.Uint64(payload)), payload[8:]
	}
	c := e.worker.channels[h.Target]
	if c == nil || c.Err() != nil {
		e.newMessage(nil, h, nil, size).dismiss(c.refusal())
		return nil
	}
	c.mu.Lock()
	info := Info{h.Offset, size, e}
	r := c.taker(info)
	switch {
	case r == nil:
		c.messages.Add(&e.newMessage(c, h, payload, size).Message)
		c.mu.Unlock()
	case h.Type == wire.Eager:
		c.mu.Unlock()
		copy(r.dst, payload)
		r.received(info)
		e.finish(h)
	default:
		m := e.newMessage(c, h, payload, size)
		m.place = c.messages.Reserve()
		c.mu.Unlock()
		m.deliver(r)
	}
	return nil
}

func (e *Endpoint) newMessage(c *Channel, h *wire.Header, data []byte, size int) *message {
	m, _ := messagePool(len(data)).Get().(*message)
	if m == nil {
		m = new(message)
	}
	if cap(m.data) < len(data) {
		m.data = nil // append would double it
	}
	m.withdrawn = false
	m.Tag, m.Source, m.Value = h.Offset, e.number, m
	m.channel, m.from, m.data, m.size = c, e, append(m.data[:0], data...), size
	m.offer, m.cost, m.class = 0, int32(h.Cost()), h.Class()
	if h.Type == wire.Offer {
		m.offer = h.ID
	}
	return m
}

// pull has a receive fetch an offered message. The sender keeps the message
// until it hears that all has come, so a receive that gives up loses nothing.
//
// Where the bytes are lent, the receiver reads all but the first itself. It still
// pulls that, since the answer proves that the sender had not let go of the rest.
func (e *Endpoint) pull(o *op, m *message) {
	n := min(m.size, len(o.dst))
	if len(m.data) > 0 && n > 1 && e.lender != nil && e.lender.Borrow(m.data, 1, o.dst[1:n]) {
		e.mu.Lock()
		e.fetched += uint64(n - 1)
		e.mu.Unlock()
		n = 1
	}
	o.message = m
	o.head = wire.Header{Type: wire.Pull, Target: m.offer, Offset: uint64(n)}
	if err := e.ask(o); err != nil {
		m.dismiss(err)
		o.peerGone(err)
	}
}

// onPull starts to send an offered message, as the replies to the pull.
func (e *Endpoint) onPull(h *wire.Header) error {
	e.in.answered = true
	e.mu.Lock()
	defer e.mu.Unlock()
	o := e.slot(h.Target)
	switch {
	case o == nil || o.offer.Type != wire.Offer || o.owed == 0 || h.Units() <= 0:
		return broke(fault.Invalid("a pull fits no offer"))
	case o.abandoned:
		e.addError(h.ID, h.Units(), wire.ErrWithdrawn)
		return nil
	case h.Units() > o.size:
		return broke(fault.Invalid("a pull exceeds its offer"))
	}
	e.stopServing(o) // an earlier receive gave up
	o.head = wire.Header{Type: wire.Reply, ID: h.ID}
	o.src, o.part, o.left = nil, 0, h.Units()
	e.queues[wire.Classes].push(o)
	return nil
}

func (e *Endpoint) addError(id uint32, units int, err error) {
	h, text := errorReply(id, units, err)
	e.addFree(&h, text)
}

// stopServing settles the rest of the pull that o is answering, if any.
func (e *Endpoint) stopServing(o *op) {
	if o.queue != nil {
		e.addError(o.head.ID, o.left, wire.ErrWithdrawn)
		e.dequeue(o)
	}
}

// withdraw takes back an offer that has been sent. The caller holds e.mu.
func (e *Endpoint) withdraw(o *op) {
	e.stopServing(o)
	h := o.offer
	h.Type, h.ID = wire.Withdraw, o.slot
	e.addFree(&h, nil)
}

// onWithdraw drops an offer that still waits. One that is being pulled ends with the pull.
func (e *Endpoint) onWithdraw(h *wire.Header) {
	c := e.worker.channels[h.Target]
	if c == nil {
		return
	}
	e.mu.Lock()
	for _, o := range e.slots {
		if o != nil && !o.abandoned && o.message != nil && o.message.offer == h.ID {
			o.message.withdrawn = true
		}
	}
	e.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for m := range c.messages.All() {
		if m.Value.from == e && m.Value.offer == h.ID && h.ID != 0 {
			c.messages.Remove(m)
			m.Value.dismiss(nil)
			return
		}
	}
}
