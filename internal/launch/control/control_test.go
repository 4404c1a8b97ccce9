package control

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// client speaks to a hub over a pipe with no buffer.
type client struct {
	t      *testing.T
	conn   net.Conn
	in     *Reader
	served sync.WaitGroup
}

func connect(t *testing.T, h *Hub, rank, version int) *client {
	near, far := net.Pipe()
	c := &client{t: t, conn: near, in: NewReader(near)}
	c.served.Go(func() { h.Serve(rank, far) })
	t.Cleanup(func() { _ = near.Close() })
	c.send(Message{Kind: Hello, Version: version})
	return c
}

func (c *client) send(m Message) { require.NoError(c.t, Write(c.conn, &m)) }

func (c *client) expect(kind Kind) *Message {
	c.t.Helper()
	m, err := c.in.Read()
	require.NoError(c.t, err)
	require.Equal(c.t, kind, m.Kind)
	return m
}

func (c *client) leave() {
	c.send(Message{Kind: Leave})
	c.served.Wait()
}

func TestRefusals(t *testing.T) {
	h := NewHub(2, nil)
	assert.Contains(t, connect(t, h, 0, Version+1).expect(Refused).Cause, "version")
	for range maxOpen {
		connect(t, h, 0, Version).expect(Welcome)
	}
	assert.Contains(t, connect(t, h, 0, Version).expect(Refused).Cause, "limit")
	h.Ended(1, "gone")
	assert.Contains(t, connect(t, h, 1, Version).expect(Refused).Cause, "has ended")
}

func TestRankTooFarAheadIsRefused(t *testing.T) {
	h := NewHub(2, nil)
	for seq := range maxJobs {
		h.jobs[seq] = new(job)
	}
	h.joined[0] = maxJobs
	assert.Contains(t, connect(t, h, 0, Version).expect(Refused).Cause, "jobs ahead")
}

func TestEndConcernsOnlyJobsNotYetJoined(t *testing.T) {
	h := NewHub(2, nil)
	a, b := connect(t, h, 0, Version), connect(t, h, 1, Version)
	a.expect(Welcome)
	b.expect(Welcome)
	a.send(Message{Kind: Publish})
	b.send(Message{Kind: Publish})
	a.expect(Ready)
	second := connect(t, h, 0, Version)
	second.expect(Welcome)

	h.Ended(1, "exited") // the exit overtakes the Leave
	b.leave()
	a.send(Message{Kind: "from a later release"})
	a.send(Message{Kind: Fetch, Rank: 1})
	a.expect(Address)
	a.leave()

	third := connect(t, h, 0, Version)
	third.expect(Welcome)
	for _, c := range []*client{second, third} {
		assert.Equal(t, &Message{Kind: Ended, Rank: 1, Cause: "exited"}, c.expect(Ended))
		c.expect(Failed)
		c.leave()
	}
	assert.Empty(t, h.jobs)
}

func TestRankThatDoesNotReadBlocksNobody(t *testing.T) {
	h := NewHub(2, nil)
	deaf, live := connect(t, h, 0, Version), connect(t, h, 1, Version)
	live.expect(Welcome)
	deaf.send(Message{Kind: Publish})
	live.send(Message{Kind: Publish})
	live.expect(Ready)
	live.send(Message{Kind: Abort})
	live.expect(Aborted)

	sent := 0
	for Write(deaf.conn, &Message{Kind: Fetch}) == nil {
		sent++
	}
	assert.GreaterOrEqual(t, sent, MaxFetches, "cut off within the protocol's limit")
	assert.Equal(t, 0, live.expect(Ended).Rank)
}

func TestReaderLimits(t *testing.T) {
	for input, want := range map[string]error{
		"GET / HTTP/1.1\r\n":                                        status.ErrInvalid,
		strings.Repeat(" ", MaxMessage+1):                           status.ErrLimit,
		`{"data":"` + strings.Repeat("AAAA", MaxAddress/3+1) + `"}`: status.ErrLimit,
	} {
		_, err := NewReader(strings.NewReader(input)).Read()
		assert.ErrorIs(t, err, want)
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte(`{"kind":"welcome","version":1,"size":2,"job":18446744073709551615,"data":"AAE="}` + "\n"))
	f.Add([]byte(`{"kind":"abort","rank":-1,"cause":"\ud800\n"}`))
	f.Add([]byte("null\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		m, err := NewReader(bytes.NewReader(input)).Read()
		if err != nil || len(input) > MaxMessage/8 { // escapes can lengthen it past the limit
			return
		}
		var buf bytes.Buffer
		require.NoError(t, Write(&buf, m))
		again, err := NewReader(&buf).Read()
		require.NoError(t, err)
		if len(m.Data) == 0 {
			m.Data = nil
		}
		require.Equal(t, m, again)
	})
}
