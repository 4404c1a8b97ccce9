package rdma

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/oriel-hpc/oriel/internal/verbs"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// The pools start at 2.5 MiB together, which leaves most of the usual 8 MiB of
// lockable memory to windows.
const (
	bufferSize = 8 << 10

	sendBuffers    = 128
	maxSendBuffers = 32 // for one connection

	slabBuffers = 64 // the receive pool grows by so many
	firstSlabs  = 3
	maxSlabs    = 128

	// A connection's share of the receive pool is a quarter of what is free, within these bounds.
	minShare, maxShare = 8, 32
)

// A slab is registered memory that is cut into buffers.
type slab struct {
	mem  []byte
	mr   verbs.MR
	addr uint64
	key  uint32
}

func newSlab(pd verbs.PD, buffers int) (*slab, error) {
	mem := make([]byte, buffers*bufferSize)
	mr, err := pd.Register(mem, verbs.LocalWrite)
	if err != nil {
		return nil, err
	}
	return &slab{mem, mr, mr.Addr(), mr.LKey()}, nil
}

func (s *slab) bytes(i int) []byte { return s.mem[i*bufferSize:][:bufferSize:bufferSize] }

func (s *slab) address(i int) uint64 { return s.addr + uint64(i*bufferSize) }

// A sendPool lends the buffers through which unregistered memory is sent, written and read.
type sendPool struct {
	*slab

	mu      sync.Mutex
	free    []int
	waiting []*bell
}

// Some buffers past the pool's are never lent.
const (
	sinkBuffer     = sendBuffers + iota // takes what nobody wants to see
	loopbackBuffer                      // so that the loopback never waits for a connection
	headerBuffer                        // holds a header for every amount of credit
)

func (p *sendPool) start(pd verbs.PD) (err error) {
	for i := range sendBuffers {
		p.free = append(p.free, i)
	}
	if p.slab, err = newSlab(pd, headerBuffer+1); err != nil {
		return err
	}
	for credit := range maxWindow + 1 {
		binary.LittleEndian.PutUint32(p.bytes(headerBuffer)[credit*headerSize:], uint32(credit))
	}
	return nil
}

// header returns the address of a send that is nothing but credit.
func (p *sendPool) header(credit int) uint64 {
	return p.address(headerBuffer) + uint64(credit*headerSize)
}

func (p *sendPool) take() (buffer int, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.free) - 1
	if last < 0 {
		return 0, false
	}
	buffer, p.free = p.free[last], p.free[:last]
	return buffer, true
}

func (p *sendPool) give(buffer int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, buffer)
	for _, b := range p.waiting {
		b.ring()
	}
	p.waiting = slices.Delete(p.waiting, 0, len(p.waiting))
}

// readyOrRing reports whether a buffer is free. If none is, b rings when one comes back.
func (p *sendPool) readyOrRing(b *bell) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 && !slices.Contains(p.waiting, b) {
		p.waiting = append(p.waiting, b)
	}
	return len(p.free) > 0
}

// forget must come before b is closed.
func (p *sendPool) forget(b *bell) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(other *bell) bool { return other == b })
}

func (p *sendPool) close() error {
	if p.slab == nil {
		return nil
	}
	return release(p.mr)
}

// receiveID marks the IDs of receives, whose other bits number the buffer.
const receiveID = 1 << 63

// A receivePool is the shared receive queue and its buffers. Each connection
// reserves as many as its peer can fill, so the queue does not run dry.
type receivePool struct {
	pd    verbs.PD
	slabs [maxSlabs]atomic.Pointer[slab]

	mu         sync.Mutex
	queue      verbs.SRQ
	grown      int // slabs in use
	limit      int // slabs that the queue can hold
	unreserved int
	batch      [slabBuffers]verbs.RecvWR
}

func (p *receivePool) start(pd verbs.PD, maxDepth int) (err error) {
	p.pd, p.limit = pd, min(maxSlabs, maxDepth/slabBuffers)
	p.queue, err = pd.NewSRQ(p.limit * slabBuffers)
	for err == nil && p.grown < firstSlabs {
		err = p.grow()
	}
	return err
}

func (p *receivePool) grow() error {
	if p.grown == p.limit {
		return fmt.Errorf("%w: the shared receive queue's %d buffers are all reserved by other connections",
			status.ErrLimit, p.limit*slabBuffers)
	}
	s, err := newSlab(p.pd, slabBuffers)
	if err != nil {
		return err
	}
	p.slabs[p.grown].Store(s)
	for i := range p.batch {
		p.batch[i] = p.request(p.grown*slabBuffers + i)
	}
	posted, err := p.queue.Post(p.batch[:])
	p.grown++
	p.unreserved += posted
	return err
}

func (p *receivePool) request(buffer int) verbs.RecvWR {
	s := p.slabs[buffer/slabBuffers].Load()
	return verbs.RecvWR{ID: receiveID | uint64(buffer), Addr: s.address(buffer % slabBuffers), Len: bufferSize, LKey: s.key}
}

func (p *receivePool) bytes(buffer int) []byte {
	return p.slabs[buffer/slabBuffers].Load().bytes(buffer % slabBuffers)
}

// reserve returns a new connection's share.
func (p *receivePool) reserve() (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.unreserved < minShare {
		if err := p.grow(); err != nil {
			return 0, err
		}
	}
	share := min(max(p.unreserved/4, minShare), maxShare)
	p.unreserved -= share
	return share, nil
}

// unreserve takes back a share whose buffers have been reposted.
func (p *receivePool) unreserve(share int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unreserved += share
}

func (p *receivePool) repost(buffer int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batch[0] = p.request(buffer)
	_, err := p.queue.Post(p.batch[:1])
	if err != nil {
		p.unreserved-- // the buffer is lost
	}
	return err
}

func (p *receivePool) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := release(p.queue)
	for i := range p.grown {
		err = errors.Join(err, release(p.slabs[i].Load().mr))
	}
	return err
}
