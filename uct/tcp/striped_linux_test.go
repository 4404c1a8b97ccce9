package tcp

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/transport/transporttest"
	"github.com/oriel-hpc/oriel/ucs/status"
)

const stuckAfter = 30 * time.Second

// railPairs returns both ends of n connections over loopback.
func railPairs(t *testing.T, n int) (near, far []*conn) {
	tr := transporttest.New(t, overLoopback)
	for range n {
		a, b := transporttest.Pair(t, tr)
		near, far = append(near, a.(*conn)), append(far, b.(*conn))
	}
	return near, far
}

func stripe(t *testing.T, rails []*conn, speeds ...uint32) transport.Conn {
	w, err := newWatch()
	require.NoError(t, err)
	c, err := newStriped(w, rails, speeds)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// A striping transport opens each connection as the next of some striped pairs.
type striping struct {
	transport.Transport
	dialed, accepted chan transport.Conn
}

func (s striping) Open(_ context.Context, c net.Conn, dialed bool) (transport.Conn, error) {
	if dialed {
		return <-s.dialed, c.Close()
	}
	return <-s.accepted, c.Close()
}

func TestStripedConformance(t *testing.T) {
	pair := func(t *testing.T) (a, b transport.Conn) {
		near, far := railPairs(t, 3)
		return stripe(t, near, 1, 3, 2), stripe(t, far, 1, 3, 2)
	}
	transporttest.RunStream(t, pair)
	transporttest.RunWaking(t, func(settings *config.Settings) (transport.Transport, error) {
		tr, err := overLoopback(settings)
		s := striping{tr, make(chan transport.Conn, 2), make(chan transport.Conn, 2)}
		for range cap(s.dialed) {
			a, b := pair(t)
			s.dialed <- a
			s.accepted <- b
		}
		return s, err
	})
}

func readable(c transport.Conn, within time.Duration) bool {
	for {
		watch := []unix.PollFd{{Fd: int32(c.Traits().Descriptor), Events: unix.POLLIN}}
		if n, err := unix.Poll(watch, int(within.Milliseconds())); err == nil {
			return n > 0
		}
	}
}

func say(t *testing.T, c transport.Conn, parts ...[]byte) {
	n, err := c.Send(parts)
	require.NoError(t, err)
	require.Len(t, slices.Concat(parts...), n)
}

func announce(rail, length int) []byte {
	b := record{rail, length}.encode()
	return b[:]
}

// next waits as the engine's sweep does: it receives only when the descriptor is ready, and never arms.
func next(t *testing.T, c transport.Conn, into []byte) ([]byte, error) {
	for start := time.Now(); ; {
		require.True(t, readable(c, stuckAfter) && time.Since(start) < stuckAfter, "stuck")
		c.Notice()
		if b, err := c.Recv(into); len(b) > 0 || err != nil {
			return b, err
		}
	}
}

func requireNext(t *testing.T, c transport.Conn, want string) {
	t.Helper()
	for want != "" {
		got, err := next(t, c, nil)
		require.NoError(t, err)
		require.Equal(t, want[:min(len(want), len(got))], string(got))
		want = want[len(got):]
	}
}

// carried sends size bytes in offers of step, and counts what each raw rail gets.
func carried(t *testing.T, size, step int, speeds ...uint32) []int {
	near, far := railPairs(t, len(speeds))
	c, data, counts := stripe(t, near, speeds...), make([]byte, step), make([]int, len(speeds))
	ended := 0
	for sent, start := 0, time.Now(); ended < len(far); {
		require.Less(t, time.Since(start), stuckAfter)
		if sent < size {
			n, err := c.Send([][]byte{data[:min(step, size-sent)]})
			require.NoError(t, err)
			if sent += n; sent == size {
				require.NoError(t, c.Close())
			}
		}
		ended = 0
		for i, rail := range far {
			b, err := rail.Recv(nil)
			if counts[i] += len(b); err != nil {
				require.ErrorIs(t, err, io.EOF)
				ended++
			}
		}
	}
	return counts
}

func TestStripesFollowSpeeds(t *testing.T) {
	const size = 12 << 20
	for _, speeds := range [][]uint32{{1000, 3000}, {3000, 1000}, {1, 1, 1}, {100_000, 10_000, 25_000}} {
		var sum float64
		for _, speed := range speeds {
			sum += float64(speed)
		}
		for _, step := range []int{100_000, 4 << 20} {
			for i, n := range carried(t, size, step, speeds...) {
				require.InDelta(t, size*float64(speeds[i])/sum, n, 2*maxPiece, "rail %d of %v", i, speeds)
			}
		}
	}
}

func TestSmallSendsStayOnTheFirstRail(t *testing.T) {
	require.Zero(t, carried(t, 1<<20, minStriped-1, 1, 100)[1])
}

func TestRailThatIsAheadDoesNotKeepTheDescriptorReady(t *testing.T) {
	near, far := railPairs(t, 3)
	c := stripe(t, far, 1, 1, 1)
	requireAsleep := func() {
		t.Helper()
		got, err := c.Recv(nil)
		require.NoError(t, err)
		require.Empty(t, got)
		require.False(t, readable(c, 0))
	}
	say(t, near[2], []byte("cd"))
	require.NoError(t, near[2].Close())
	require.True(t, readable(far[2], stuckAfter))
	requireAsleep()

	say(t, near[0], announce(1, 2), announce(2, 2), announce(0, 1), []byte("e"))
	require.True(t, readable(c, stuckAfter))
	requireAsleep()
	say(t, near[0], announce(0, 1), []byte("f"))
	require.True(t, readable(far[0], stuckAfter))
	requireAsleep()

	say(t, near[1], []byte("ab"))
	requireNext(t, c, "abcdef")
	requireAsleep()
}

func TestRecordsThatWereReadAheadKeepTheDescriptorReady(t *testing.T) {
	near, far := railPairs(t, 2)
	c := stripe(t, far, 1, 1)
	say(t, near[0], announce(0, 1), []byte("a"), announce(1, 1), announce(0, 1), []byte("c"))
	say(t, near[1], []byte("b"))
	requireNext(t, c, "abc")
}

func TestLargePiecesAreNotCopied(t *testing.T) {
	near, far := railPairs(t, 2)
	c, into := stripe(t, far, 1, 1), make([]byte, minDirect)
	for i, rail := range near {
		say(t, near[0], announce(i, 1))
		say(t, rail, []byte{42})
		got, err := next(t, c, into)
		require.NoError(t, err)
		require.Equal(t, []byte{42}, got)
		require.Same(t, &into[0], &got[0])
	}
}

func TestBrokenRailFailsBothEnds(t *testing.T) {
	near, far := railPairs(t, 2)
	a, b := stripe(t, near, 1, 1), stripe(t, far, 1, 1)
	require.NoError(t, unix.Shutdown(near[1].fd, unix.SHUT_WR))
	data := make([]byte, 1<<20)
	var sendErr, recvErr error
	for start := time.Now(); sendErr == nil || recvErr == nil; {
		require.Less(t, time.Since(start), stuckAfter)
		_, sendErr = a.Send([][]byte{data})
		_, recvErr = b.Recv(nil)
	}
	require.ErrorIs(t, sendErr, status.ErrPeerFailed)
	require.ErrorIs(t, recvErr, status.ErrPeerFailed)
	require.True(t, readable(b, 0))
}

// unstripe is what a stream means whose second rail has other. Whole says that it ends well.
func unstripe(first, other []byte) (stream []byte, whole bool) {
	for len(first) >= recordSize {
		rail, length := first[0], int(first[1])<<16|int(first[2])<<8|int(first[3])
		if first = first[recordSize:]; rail > 1 || length == 0 || length > maxPiece {
			return stream, false
		}
		from := []*[]byte{&first, &other}[rail]
		if length > len(*from) {
			return append(stream, *from...), false
		}
		stream, *from = append(stream, (*from)[:length]...), (*from)[length:]
	}
	return stream, len(first) == 0
}

func FuzzRecords(f *testing.F) {
	f.Add(slices.Concat(announce(0, 2), []byte("ab"), announce(1, 3)), []byte("cde"), uint64(0))
	f.Add(slices.Concat(announce(1, 1), announce(0, 5000), make([]byte, 5000)), []byte("a"), uint64(1))
	for _, bad := range [][]byte{announce(2, 1), announce(0, 0), announce(1, maxPiece+1), announce(1, 9), {0, 0}} {
		f.Add(bad, []byte("abc"), uint64(2))
	}
	f.Fuzz(func(t *testing.T, first, other []byte, seed uint64) {
		sent := [][]byte{first[:min(len(first), 16<<10)], other[:min(len(other), 16<<10)]}
		var rails []*conn
		for _, b := range sent {
			ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			require.NoError(t, err)
			say(t, &conn{fd: ends[0]}, b)
			require.NoError(t, unix.Close(ends[0]))
			rails = append(rails, &conn{fd: ends[1], closing: new(lingerers)})
		}
		c, random := stripe(t, rails, 1, 1), rand.New(rand.NewPCG(seed, 0))
		var got []byte
		var err error
		for into := make([]byte, 2*minDirect); err == nil; {
			var b []byte
			b, err = next(t, c, into[:random.IntN(len(into))])
			got = append(got, b...)
		}
		want, whole := unstripe(sent[0], sent[1])
		require.True(t, bytes.Equal(want, got), "the stream changed")
		if whole {
			require.ErrorIs(t, err, io.EOF)
		} else {
			require.ErrorIs(t, err, status.ErrPeerFailed)
		}
	})
}

func TestRailsLingerTogether(t *testing.T) {
	near, far := railPairs(t, 2)
	c, data, sent := stripe(t, near, 1, 1), make([]byte, 1<<20), 0
	for n := 1; n > 0; sent += n {
		var err error
		n, err = near[1].Send([][]byte{data})
		require.NoError(t, err)
	}
	require.NoError(t, c.Close())
	_, err := next(t, far[0], nil)
	require.ErrorIs(t, err, io.EOF)
	for range 20 { // a closed socket would answer the first with a reset
		say(t, far[0], []byte("late"))
	}
	for sent > 0 {
		b, err := next(t, far[1], data)
		require.NoError(t, err)
		sent -= len(b)
	}
}
