package trust

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// A relay stands for the network between a test's client and its server.
type relay struct {
	drop  int32 // how many sockets it closes unanswered, before it passes any on
	reset bool  // whether it does so by a reset

	sockets atomic.Int32
	flipIn  atomic.Int64 // if positive, which of the client's next bytes it changes

	mu       sync.Mutex
	up, down strings.Builder
}

// start returns an address that leads to another.
func (r *relay) start(t *testing.T, to string) string {
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			front, err := l.Accept()
			if err != nil {
				return
			}
			defer front.Close()
			if r.sockets.Add(1) <= r.drop {
				if r.reset {
					_ = front.(*net.TCPConn).SetLinger(0)
				}
				_ = front.Close()
				continue
			}
			back, err := net.Dial("tcp", to)
			if err != nil {
				t.Error(err)
				return
			}
			defer back.Close()
			running.Go(func() { r.pass(back, front, &r.up) })
			running.Go(func() { r.pass(front, back, &r.down) })
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		running.Wait()
	})
	return l.Addr().String()
}

func (r *relay) pass(to net.Conn, from io.Reader, record *strings.Builder) {
	defer to.Close()
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if record == &r.up {
			if left := r.flipIn.Add(-int64(n)); left <= 0 && left > -int64(n) {
				buf[int64(n)+left-1] ^= 1
			}
		}
		r.mu.Lock()
		record.Write(buf[:n])
		r.mu.Unlock()
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

func (r *relay) saw(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(r.up.String(), text) || strings.Contains(r.down.String(), text)
}
