package transport

import (
	"sync"
	"sync/atomic"
)

// selfCapacity bounds the bytes that are sent and not yet received.
const selfCapacity = 256 << 10

// Self returns a Conn that receives what it sends. It holds no buffer until it
// is used.
func Self() Conn { return new(self) }

// self fills one buffer while the receiver reads the other.
type self struct {
	waiting atomic.Bool // filling is not empty; spares an idle Recv the lock

	mu      sync.Mutex
	filling []byte
	lent    []byte // what the last Recv returned
}

func (c *self) Send(bufs [][]byte) (int, error) {
	c.mu.Lock()
	before := len(c.filling)
	for _, b := range bufs {
		c.filling = append(c.filling, b[:min(len(b), selfCapacity-len(c.filling))]...)
	}
	n := len(c.filling) - before
	if before == 0 && n > 0 {
		c.waiting.Store(true)
	}
	c.mu.Unlock()
	return n, nil
}

func (c *self) Recv([]byte) ([]byte, error) {
	if !c.waiting.Load() {
		return nil, nil
	}
	c.mu.Lock()
	b := c.filling
	c.filling, c.lent = c.lent[:0], b
	c.waiting.Store(false)
	c.mu.Unlock()
	return b, nil
}

// Arm never lets a sender sleep: there is either room or something to receive.
func (c *self) Arm(sending bool) bool { return !sending && !c.waiting.Load() }

func (c *self) Notice() {}

func (c *self) Traits() Traits { return Traits{Descriptor: -1} }

func (c *self) Close() error { return nil }
