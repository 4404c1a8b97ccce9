// Package tcp is the transport over TCP sockets, within a host or between hosts.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/locality"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/transport/socket"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// connectTimeout is how long a silent address may hold up those after it. It
// allows for two lost SYNs.
const connectTimeout = 4 * time.Second

type medium struct {
	devices  []transport.Device
	ips      []netip.Addr // of devices, loopback first
	loopback netip.Addr   // for a job on one host, whatever devices are allowed
	host     locality.ID
	closing  lingerers
}

// New returns the transport over the interfaces that NET_DEVICES allows, or
// [status.ErrUnavailable] if none of them is up and has an address.
func New(settings *config.Settings) (transport.Transport, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, socket.Failure(status.ErrUnavailable, err)
	}
	m := &medium{host: locality.Host()}
	var excluded []string
	for _, device := range interfaces {
		ips, err := usableIPs(device)
		if err != nil {
			return nil, socket.Failure(status.ErrUnavailable, err)
		}
		if len(ips) == 0 {
			continue
		}
		if i := slices.IndexFunc(ips, netip.Addr.IsLoopback); i >= 0 && !m.loopback.IsValid() {
			m.loopback = ips[i]
		}
		if !settings.NetDevices.Allows(device.Name) {
			excluded = append(excluded, device.Name)
			continue
		}
		detail := ""
		for _, ip := range ips {
			detail += ip.String() + ", "
			if !ip.IsLoopback() {
				m.ips = append(m.ips, ip)
			} else if ip == m.loopback {
				m.ips = slices.Insert(m.ips, 0, ip)
			}
		}
		m.devices = append(m.devices, transport.Device{Name: device.Name, Detail: fmt.Sprint(detail, "MTU ", device.MTU)})
	}
	switch {
	case len(m.ips) > 0:
		m.ips = m.ips[:min(len(m.ips), maxIPs)]
		return m, nil
	case len(excluded) > 0:
		return nil, fmt.Errorf("%w: NET_DEVICES allows none of the usable interfaces (%s)",
			status.ErrUnavailable, strings.Join(excluded, ", "))
	}
	return nil, fmt.Errorf("%w: no network interface is up and has an address", status.ErrUnavailable)
}

// usableIPs returns the addresses of an interface that is up, IPv4 first.
func usableIPs(device net.Interface) ([]netip.Addr, error) {
	if device.Flags&net.FlagUp == 0 {
		return nil, nil
	}
	addrs, err := device.Addrs()
	var ips []netip.Addr
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && usable(prefix.Addr()) {
			ips = append(ips, prefix.Addr())
		}
	}
	slices.SortStableFunc(ips, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return ips, err
}

func (*medium) Name() string { return "tcp" }

func (m *medium) Devices() []transport.Device { return slices.Clone(m.devices) }

func (m *medium) Close() error {
	m.closing.wait()
	return nil
}

func (m *medium) Listen(oneHost bool) (transport.Listener, error) {
	ips := m.ips
	if oneHost {
		if !m.loopback.IsValid() {
			return nil, fmt.Errorf("%w: the loopback interface is down", status.ErrUnavailable)
		}
		ips = []netip.Addr{m.loopback}
	}
	// One socket can serve several addresses only by taking them all.
	at := ":0"
	if len(ips) == 1 {
		at = netip.AddrPortFrom(ips[0], 0).String()
	}
	var options net.ListenConfig
	options.SetMultipathTCP(false)
	l, err := options.Listen(context.Background(), "tcp", at)
	if err != nil {
		return nil, socket.Failure(status.ErrUnavailable, err)
	}
	return &listener{l, address{host: m.host, port: addrPort(l.Addr()).Port(), ips: ips}}, nil
}

type listener struct {
	net.Listener
	address address
}

func (l *listener) Address() []byte { return l.address.encode() }

// Accept turns away sockets that came to an address which was not offered.
func (l *listener) Accept() (net.Conn, error) {
	for {
		c, err := l.Listener.Accept()
		if err != nil || slices.Contains(l.address.ips, addrPort(c.LocalAddr()).Addr()) {
			return c, err
		}
		_ = c.Close()
	}
}

// addrPort returns the zero value for anything but a TCP address.
func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	at := tcp.AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

func (m *medium) Dial(ctx context.Context, encoded []byte, greet func(net.Conn) error) (net.Conn, error) {
	to, err := decodeAddress(encoded)
	if err != nil {
		return nil, err
	}
	ips, err := m.candidates(to)
	if err != nil {
		return nil, err
	}
	var failures error
	for i, ip := range ips {
		at := netip.AddrPortFrom(ip, to.port)
		c, err := connect(ctx, at, i == len(ips)-1)
		if err == nil {
			if err = socket.Converse(ctx, c, greet); err == nil {
				return c, nil
			}
		}
		if failures == nil {
			failures = fmt.Errorf("%v: %w", at, err)
		} else {
			failures = fmt.Errorf("%w; %v: %w", failures, at, err)
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil, failures
}

// candidates returns the addresses of a peer that are worth trying, in order.
func (m *medium) candidates(to address) ([]netip.Addr, error) {
	near := m.host.MayEqual(to.host)
	mayLeave := !m.ips[len(m.ips)-1].IsLoopback()
	ips := slices.DeleteFunc(slices.Clone(to.ips), func(ip netip.Addr) bool {
		return !near && (ip.IsLoopback() || !mayLeave)
	})
	switch {
	case len(ips) > 0:
		return ips, nil
	case mayLeave:
		return nil, fmt.Errorf("%w: peer listens only on the loopback of another host or network namespace", status.ErrPeerFailed)
	}
	return nil, fmt.Errorf("%w: peer is on another host or in another network namespace, "+
		"and only loopback is usable here: check NET_DEVICES", status.ErrPeerFailed)
}

func connect(ctx context.Context, at netip.AddrPort, last bool) (net.Conn, error) {
	var dialer net.Dialer
	if !last {
		dialer.Timeout = connectTimeout
	}
	c, err := dialer.DialContext(ctx, "tcp", at.String())
	if err == nil {
		return c, nil
	}
	// The socket's deadline can pass a moment before the context's.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err // the caller names the address
		if op.Timeout() {
			err = unix.ETIMEDOUT // Go's own would pass for the end of ctx
		}
	}
	return nil, socket.Failure(status.ErrPeerFailed, err)
}

func (*medium) Adopts(c net.Conn) bool {
	_, ok := c.(*net.TCPConn)
	return ok
}

func (m *medium) Open(_ context.Context, c net.Conn, _ bool) (transport.Conn, error) {
	stream, ok := c.(*net.TCPConn)
	if !ok {
		_ = c.Close()
		return nil, fmt.Errorf("%w: open a %T, which is not a TCP socket", status.ErrInvalid, c)
	}
	local := addrPort(c.LocalAddr()).Addr() == addrPort(c.RemoteAddr()).Addr()
	fd, err := socket.Detach(stream) // package net has set TCP_NODELAY
	if err != nil {
		return nil, err
	}
	if local {
		tuneLocal(fd)
	}
	return &conn{fd: fd, closing: &m.closing}, nil
}
