package tcp

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/locality"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/transport/transporttest"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func over(devices string) (transport.Transport, error) {
	settings, err := config.Load([]config.Override{{Name: "NET_DEVICES", Value: devices}})
	if err != nil {
		return nil, err
	}
	return New(settings)
}

func overLoopback(*config.Settings) (transport.Transport, error) { return over("lo,lo0") }

func TestMain(m *testing.M) { transporttest.Main(m, overLoopback) }

func TestConformance(t *testing.T) { transporttest.Run(t, overLoopback) }

func BenchmarkTCP(b *testing.B) { transporttest.Benchmark(b, overLoopback) }

func ips(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func listen(t *testing.T, tr transport.Transport, oneHost bool) *listener {
	l, err := tr.Listen(oneHost)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l.(*listener)
}

func TestNoAllowedInterface(t *testing.T) {
	_, err := over("absent0")
	require.ErrorIs(t, err, status.ErrUnavailable)
	require.ErrorContains(t, err, "NET_DEVICES")
}

func TestListensOnLoopbackOnly(t *testing.T) {
	everywhere, err := over("all")
	require.NoError(t, err)
	for _, l := range []*listener{listen(t, everywhere, true), listen(t, transporttest.New(t, overLoopback), false)} {
		bound := addrPort(l.Addr()).Addr()
		require.True(t, bound.IsLoopback())
		require.Equal(t, []netip.Addr{bound}, l.address.ips)
	}
}

func TestAcceptTurnsAwayOtherAddresses(t *testing.T) {
	tr := transporttest.New(t, overLoopback)
	l, err := tr.Listen(true)
	require.NoError(t, err)
	address := l.Address()
	l.(*listener).address.ips = nil
	done := make(chan error)
	go func() {
		_, err := l.Accept()
		done <- err
	}()
	_, err = tr.Dial(t.Context(), address, func(c net.Conn) error {
		_, err := c.Read(make([]byte, 1))
		return err
	})
	require.Error(t, err)
	require.NoError(t, l.Close())
	require.ErrorIs(t, <-done, net.ErrClosed)
}

func TestCandidates(t *testing.T) {
	here, there := locality.ID{1}, locality.ID{2}
	both, loopback := ips("127.0.0.1", "192.0.2.1"), ips("127.0.0.1")
	for _, test := range []struct {
		mine []netip.Addr
		to   address
		want []netip.Addr
	}{
		{both, address{host: here, ips: both}, both},
		{both, address{ips: both}, both},
		{both, address{host: there, ips: both}, both[1:]},
		{both, address{host: there, ips: loopback}, nil},
		{loopback, address{host: there, ips: both}, nil},
	} {
		got, err := (&medium{host: here, ips: test.mine}).candidates(test.to)
		require.Equal(t, test.want, got)
		require.Equal(t, test.want == nil, errors.Is(err, status.ErrPeerFailed))
	}
}

func TestDialTriesEachPlace(t *testing.T) {
	tr := transporttest.New(t, overLoopback)
	to := listen(t, tr, true).address
	to.ips = append(to.ips, to.ips[0])
	first, second := errors.New("first refusal"), errors.New("second refusal")
	dial := func(answers ...error) (net.Conn, error) {
		return tr.Dial(t.Context(), to.encode(), func(net.Conn) (err error) {
			err, answers = answers[0], answers[1:]
			return err
		})
	}
	c, err := dial(first, nil)
	require.NoError(t, err)
	require.NoError(t, c.Close())

	_, err = dial(first, second)
	require.ErrorIs(t, err, first)
	require.ErrorIs(t, err, second)
	at := netip.AddrPortFrom(to.ips[0], to.port).String()
	require.EqualError(t, err, at+": first refusal; "+at+": second refusal")
}

func TestSocketOptions(t *testing.T) {
	a, b := transporttest.Pair(t, transporttest.New(t, overLoopback))
	for _, c := range []transport.Conn{a, b} {
		fd := c.Traits().Descriptor
		noDelay, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
		require.NoError(t, err)
		require.NotZero(t, noDelay)
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		require.NoError(t, err)
		require.Equal(t, unix.FD_CLOEXEC, flags)
	}
}

func TestLargeReadsAreNotCopied(t *testing.T) {
	a, b := transporttest.Pair(t, transporttest.New(t, overLoopback))
	into := make([]byte, minDirect)
	_, err := a.Send([][]byte{{42}})
	require.NoError(t, err)
	var got []byte
	for len(got) == 0 {
		got, err = b.Recv(into)
		require.NoError(t, err)
	}
	require.Same(t, &into[0], &got[0])
	require.EqualValues(t, 42, into[0])
}

func TestAddressWithTooManyIPs(t *testing.T) {
	a := address{port: 80}
	for range maxIPs + 1 {
		_, err := decodeAddress(a.encode())
		require.Equal(t, len(a.ips) > 0, err == nil)
		a.ips = append(a.ips, ips("127.0.0.1")...)
	}
	_, err := decodeAddress(a.encode())
	require.ErrorIs(t, err, status.ErrInvalid)
}

func FuzzAddress(f *testing.F) {
	f.Add(address{host: locality.ID{1}, port: 80, ips: ips("127.0.0.1", "2001:db8::1")}.encode())
	f.Add(address{port: 80, ips: ips("0.0.0.0")}.encode())
	f.Add(address{port: 80, ips: ips("::ffff:127.0.0.1")}.encode())
	f.Add(address{ips: ips("::1")}.encode())
	f.Fuzz(func(t *testing.T, encoded []byte) {
		a, err := decodeAddress(encoded)
		if err != nil {
			require.ErrorIs(t, err, status.ErrInvalid)
			return
		}
		require.NotEmpty(t, a.ips)
		require.LessOrEqual(t, len(a.ips), maxIPs)
		require.Equal(t, encoded, a.encode())
	})
}
