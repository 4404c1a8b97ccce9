package wire

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// MaxAddress is the size of the largest address.
const MaxAddress = 8 << 10

// Peer names a worker.
type Peer struct {
	Job  uint64 // drawn at random by a worker that is in no job
	Rank int32  // -1 in no job
}

// Less orders peers, so that both ends of a connection agree on who decides.
func (p Peer) Less(q Peer) bool { return p.Job < q.Job || p.Job == q.Job && p.Rank < q.Rank }

// Address says how to reach a worker.
type Address struct {
	Peer   Peer
	Secret []byte // empty if the dialer must know it already
	Routes []Route
}

// A Route is a worker's address on one transport.
type Route struct {
	Transport string
	Address   []byte
}

// Route is the index of the route over a transport, or -1.
func (a *Address) Route(transport string) int {
	return slices.IndexFunc(a.Routes, func(r Route) bool { return r.Transport == transport })
}

// Encode gives the form that users pass around.
func (a *Address) Encode() []byte {
	b := binary.LittleEndian.AppendUint16(nil, Version)
	b = appendFixed(b, a.Peer)
	b = appendField(b, a.Secret)
	b = append(b, byte(len(a.Routes)))
	for _, r := range a.Routes {
		b = appendField(appendField(b, []byte(r.Transport)), r.Address)
	}
	return b
}

// ParseAddress reverses Encode. The result shares b's memory.
func ParseAddress(b []byte) (*Address, error) {
	if len(b) > MaxAddress {
		return nil, fmt.Errorf("%w: address of %d bytes, and the most is %d", status.ErrLimit, len(b), MaxAddress)
	}
	var (
		a       Address
		version uint16
		routes  uint8
		d       = decoder{rest: b}
	)
	if fixed(&d, &version); !d.bad && version != Version {
		return nil, fmt.Errorf("%w: not a worker's address of protocol version %d: it says version %d",
			status.ErrInvalid, Version, version)
	}
	fixed(&d, &a.Peer)
	a.Secret = d.field()
	fixed(&d, &routes)
	for ; routes > 0 && !d.bad; routes-- {
		a.Routes = append(a.Routes, Route{string(d.field()), d.field()})
	}
	return &a, d.end("worker's address")
}
