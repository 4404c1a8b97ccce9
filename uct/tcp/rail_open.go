package tcp

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/netif"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/transport/socket"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// railTimeout is the longest that a rail may hold up its connection. It allows for a lost SYN.
const railTimeout = 2500 * time.Millisecond

// A yard makes connections of several rails.
//
//	acceptor, on the first socket:  an offer
//	dialer, on each further rail:   a ticket
//	acceptor, on that rail:         a byte, if the ticket is good
//	dialer, on the first socket:    a choice
//
// If the dialer chooses no further rail, the first socket is a plain conn.
type yard struct {
	places  []place
	most    int // 1 if this end does not stripe
	timeout time.Duration
	log     *slog.Logger
	closing *lingerers

	mu       sync.Mutex
	expected map[token]*railList // for offers that await their choice
}

type (
	token    [16]byte
	railList [config.MaxTCPRails]*conn // by number, with nil for those that are missing
)

type offer struct {
	Token token
	Most  uint8
}

// A choice has an entry for each rail, by number.
type choice [config.MaxTCPRails]struct {
	Used  bool
	Speed netif.Speed
}

func newYard(settings *config.Settings, places []place, closing *lingerers) *yard {
	y := &yard{
		places: places, most: 1, timeout: min(railTimeout, settings.PeerTimeout/2),
		log: settings.Log, closing: closing, expected: map[token]*railList{},
	}
	if canStripe && severalLinks(places) {
		y.most = settings.TCPRails
	}
	return y
}

// open turns a junction into a Conn. It owns the socket, also when it fails.
func (y *yard) open(ctx context.Context, j *junction, dialed bool) (transport.Conn, error) {
	var (
		rails  railList
		chosen choice
	)
	err := socket.Converse(ctx, j.TCPConn, func(c net.Conn) (err error) {
		if dialed {
			chosen, err = y.choose(ctx, c, j.theirs, &rails)
		} else {
			chosen, err = y.offer(c, &rails)
		}
		if err != nil && !errors.Is(err, status.ErrPeerFailed) {
			err = fmt.Errorf("%w: agree on links: %w", status.ErrPeerFailed, err)
		}
		return err
	})
	if err == nil {
		rails[0], err = detach(j.TCPConn, y.closing)
	}
	if err != nil {
		closeAll(rails[:])
		return nil, err
	}
	return assemble(rails, chosen)
}

// assemble takes over the rails, also when it fails.
func assemble(rails railList, chosen choice) (transport.Conn, error) {
	var (
		used   []*conn
		speeds []netif.Speed
	)
	for i, entry := range chosen {
		if entry.Used {
			used, speeds = append(used, rails[i]), append(speeds, entry.Speed)
			rails[i] = nil
		}
	}
	closeAll(rails[:]) // these came after the dialer had given up on them
	switch {
	case !chosen[0].Used || slices.Contains(used, nil):
		closeAll(used)
		return nil, brokeProtocol("it chose links that were not made")
	case len(used) == 1:
		return used[0], nil
	}
	return newStriped(used, assumeSpeeds(speeds))
}

// offer is the acceptor's side.
func (y *yard) offer(c net.Conn, rails *railList) (chosen choice, err error) {
	o := offer{Most: uint8(y.most)}
	rand.Read(o.Token[:])
	defer y.expect(o.Token, rails)()
	if err = binary.Write(c, binary.BigEndian, o); err == nil {
		err = binary.Read(c, binary.BigEndian, &chosen)
	}
	return chosen, err
}

// choose is the dialer's side.
func (y *yard) choose(ctx context.Context, c net.Conn, theirs []place, rails *railList) (chosen choice, err error) {
	var o offer
	if err := binary.Read(c, binary.BigEndian, &o); err != nil {
		return chosen, err
	}
	peer := addrPort(c.RemoteAddr())
	first := span{placeAt(y.places, addrPort(c.LocalAddr()).Addr()), placeAt(theirs, peer.Addr())}
	spans := planRails(first, y.places, theirs, min(y.most, int(o.Most)))

	ctx, cancel := context.WithTimeout(ctx, y.timeout)
	defer cancel()
	var dialing sync.WaitGroup
	for i := 1; i < len(spans); i++ {
		dialing.Go(func() {
			from, to := spans[i].from.ip(), netip.AddrPortFrom(spans[i].to.ip(), peer.Port())
			var err error
			if rails[i], err = y.dialRail(ctx, from, to, ticket{ticketMark, o.Token, uint8(i)}); err != nil {
				y.log.Info("left out a link", "from", from, "to", to, "error", err)
			}
		})
	}
	dialing.Wait()
	for i, s := range spans {
		chosen[i].Used, chosen[i].Speed = i == 0 || rails[i] != nil, s.speed()
	}
	return chosen, binary.Write(c, binary.BigEndian, chosen)
}

func (y *yard) dialRail(ctx context.Context, from netip.Addr, to netip.AddrPort, t ticket) (*conn, error) {
	c, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPortFrom(from, 0), to)
	if err != nil {
		return nil, err
	}
	err = socket.Converse(ctx, c, func(c net.Conn) error {
		if err := binary.Write(c, binary.BigEndian, t); err != nil {
			return err
		}
		var answer [1]byte
		if _, err := io.ReadFull(c, answer[:]); err != nil || answer[0] == ticketMark {
			return err
		}
		return errBadTicket // something else listens there
	})
	if err != nil {
		return nil, err
	}
	return detach(c, y.closing)
}
