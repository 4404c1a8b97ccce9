package rdma

import (
	"errors"
	"slices"
	"sync"

	"github.com/oriel-hpc/oriel/internal/verbs"
)

// A registration is memory that the device may use. It pins pages, not
// addresses, so it says something about an address only while it has an owner,
// who vouches that the memory there is still the same.
type registration struct {
	mr         verbs.MR
	start      uint64 // in this process
	addr, size uint64 // for the device
	key        uint32
	access     verbs.Access
	transient  bool // made for one transfer, and in no registry

	// Under the registry's lock.
	private bool // its one owner must be able to end it at once, so nobody else uses it
	owners  int  // exposures and holds
	users   int  // transfers under way
}

func register(pd verbs.PD, mem []byte, access verbs.Access) (*registration, error) {
	mr, err := pd.Register(mem, access)
	if err != nil {
		return nil, err
	}
	return &registration{mr: mr, start: addressOf(mem), addr: mr.Addr(), size: uint64(len(mem)), key: mr.LKey(), access: access}, nil
}

// A registry holds the registrations of exposed and held memory.
type registry struct {
	pd verbs.PD

	mu     sync.Mutex
	live   []*registration
	closed bool
}

// own returns a registration of mem, and the function that gives it up. That
// may be called more than once, and after close.
func (g *registry) own(mem []byte, access verbs.Access, private bool) (*registration, func() error, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, nil, errClosed
	}
	i := slices.IndexFunc(g.live, func(r *registration) bool {
		return !private && r.shared() && r.start == addressOf(mem) && r.size == uint64(len(mem)) && r.access == access
	})
	if i < 0 {
		r, err := register(g.pd, mem, access)
		if err != nil {
			return nil, nil, err
		}
		r.private = private
		i, g.live = len(g.live), append(g.live, r)
	}
	r, owned := g.live[i], true
	r.owners++
	return r, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if !owned {
			return nil
		}
		owned = false
		r.owners--
		return g.collect(r)
	}, nil
}

func (r *registration) shared() bool { return r.owners > 0 && !r.private }

// borrow returns a registration that covers b with that access, or nil.
func (g *registry) borrow(b []byte, access verbs.Access) *registration {
	start := addressOf(b)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.live {
		if r.shared() && r.access&access == access && start >= r.start && start+uint64(len(b)) <= r.start+r.size {
			r.users++
			return r
		}
	}
	return nil
}

// giveBack ends a borrow.
func (g *registry) giveBack(r *registration) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.users--
	return g.collect(r)
}

func (g *registry) collect(r *registration) error {
	if g.closed || r.owners > 0 || r.users > 0 {
		return nil
	}
	g.live = slices.DeleteFunc(g.live, func(other *registration) bool { return other == r })
	return release(r.mr)
}

func (g *registry) close() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.live {
		err = errors.Join(err, release(r.mr))
	}
	g.live, g.closed = nil, true
	return err
}
