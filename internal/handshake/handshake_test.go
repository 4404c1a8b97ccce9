package handshake

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	secret           = []byte("the secret of this job")
	dialer, acceptor = wire.Peer{Job: 7, Rank: 0}, wire.Peer{Job: 7, Rank: 1}
)

type duplex struct {
	io.Reader
	io.Writer
}

// saying is a peer that says b, whatever it is told.
func saying(b []byte) io.ReadWriter { return duplex{bytes.NewReader(b), io.Discard} }

type outcome struct {
	dialErr, acceptErr       error
	from                     wire.Peer
	dialerSaid, acceptorSaid bytes.Buffer
}

// meet dials the acceptor, which holds secret.
func meet(dialerSecret []byte, from, to wire.Peer) *outcome {
	var (
		o  outcome
		wg sync.WaitGroup
	)
	near, far := net.Pipe()
	wg.Go(func() {
		defer far.Close()
		o.from, o.acceptErr = Accept(duplex{far, io.MultiWriter(far, &o.acceptorSaid)}, secret, acceptor)
	})
	wg.Go(func() {
		defer near.Close()
		o.dialErr = Dial(duplex{near, io.MultiWriter(near, &o.dialerSaid)}, dialerSecret, from, to)
	})
	wg.Wait()
	return &o
}

// recording gives what each side said in a handshake that succeeded.
func recording(t testing.TB) (dialerSaid, acceptorSaid []byte) {
	o := meet(secret, dialer, acceptor)
	require.NoError(t, o.dialErr)
	require.NoError(t, o.acceptErr)
	require.Equal(t, dialer, o.from)
	return o.dialerSaid.Bytes(), o.acceptorSaid.Bytes()
}

func TestSecretIsProvedAndNotSent(t *testing.T) {
	dialerSaid, acceptorSaid := recording(t)
	assert.False(t, bytes.Contains(slices.Concat(dialerSaid, acceptorSaid), secret))
}

func TestBothEndsNameARefusal(t *testing.T) {
	for name, c := range map[string]struct {
		secret   []byte
		from, to wire.Peer
		want     string
	}{
		"wrong secret":          {[]byte("another"), dialer, acceptor, "different secrets"},
		"no secret":             {nil, dialer, acceptor, "different secrets"},
		"wrong rank":            {secret, dialer, wire.Peer{Job: 7, Rank: 2}, "another job or rank"},
		"wrong job":             {secret, dialer, wire.Peer{Job: 8, Rank: 1}, "another job or rank"},
		"acceptor's own name":   {secret, acceptor, acceptor, "another job or rank"},
		"wrong secret and peer": {nil, dialer, dialer, "different secrets"},
	} {
		t.Run(name, func(t *testing.T) {
			o := meet(c.secret, c.from, c.to)
			assert.Zero(t, o.from)
			for _, err := range []error{o.dialErr, o.acceptErr} {
				assert.ErrorIs(t, err, status.ErrInvalid)
				assert.ErrorContains(t, err, c.want)
			}
		})
	}
}

func TestOtherVersionIsNamed(t *testing.T) {
	var theirs, reply bytes.Buffer
	require.NoError(t, write(&theirs, greeting{ours.Magic, wire.Version + 1}))
	dialErr := Dial(saying(theirs.Bytes()), secret, dialer, acceptor)
	_, acceptErr := Accept(duplex{&theirs, &reply}, secret, acceptor)
	for _, err := range []error{dialErr, acceptErr} {
		assert.ErrorIs(t, err, status.ErrMismatch)
		assert.ErrorContains(t, err, fmt.Sprintf("version %d and this one version %d", wire.Version+1, wire.Version))
	}
	assert.NoError(t, readGreeted(&reply, new(nonce)), "the other version must be told of ours")
}

func TestOtherProtocolIsNamed(t *testing.T) {
	request := []byte("GET / HTTP/1.1\r\n\r\n")
	_, acceptErr := Accept(saying(request), secret, acceptor)
	for _, err := range []error{Dial(saying(request), secret, dialer, acceptor), acceptErr} {
		assert.ErrorIs(t, err, status.ErrInvalid)
		assert.ErrorContains(t, err, "not an Oriel worker")
	}
}

func TestRecordingProvesNothing(t *testing.T) {
	dialerSaid, acceptorSaid := recording(t)
	_, err := Accept(saying(dialerSaid), secret, acceptor)
	assert.ErrorIs(t, err, errSecret)
	assert.ErrorIs(t, Dial(saying(acceptorSaid), secret, dialer, acceptor), errSecret)
}

func TestProofCoversEverythingSaid(t *testing.T) {
	h := hello{From: dialer, To: acceptor}
	want := prove(secret, "dial", h, nonce{})
	for name, got := range map[string]proof{
		"role":             prove(secret, "accept", h, nonce{}),
		"from":             prove(secret, "dial", hello{To: acceptor}, nonce{}),
		"to":               prove(secret, "dial", hello{From: dialer}, nonce{}),
		"dialer's nonce":   prove(secret, "dial", hello{dialer, acceptor, nonce{1}}, nonce{}),
		"acceptor's nonce": prove(secret, "dial", h, nonce{1}),
	} {
		assert.NotEqual(t, want, got, name)
	}
}

func TestPeerThatHangsUp(t *testing.T) {
	dialerSaid, acceptorSaid := recording(t)
	for n := range dialerSaid {
		_, err := Accept(saying(dialerSaid[:n]), secret, acceptor)
		assert.ErrorContains(t, err, "EOF", "after %d bytes", n)
	}
	for n := range acceptorSaid {
		assert.ErrorContains(t, Dial(saying(acceptorSaid[:n]), secret, dialer, acceptor), "EOF", "after %d bytes", n)
	}
}

// Whatever follows the handshake belongs to the transport.
func TestReadsNoFurtherThanItsEnd(t *testing.T) {
	const next = "first frame"
	dialerSaid, acceptorSaid := recording(t)
	rest := strings.NewReader(string(dialerSaid) + next)
	_, _ = Accept(duplex{rest, io.Discard}, secret, acceptor)
	assert.Equal(t, len(next), rest.Len())
	rest.Reset(string(acceptorSaid) + next)
	_ = Dial(duplex{rest, io.Discard}, secret, dialer, acceptor)
	assert.Equal(t, len(next), rest.Len())
}

func addSeeds(f *testing.F) {
	dialerSaid, acceptorSaid := recording(f)
	for _, seed := range [][]byte{nil, dialerSaid, acceptorSaid, dialerSaid[:20], []byte("oriel\x00\xff\xff")} {
		f.Add(seed)
	}
}

func FuzzAccept(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, b []byte) {
		from, err := Accept(saying(b), secret, acceptor)
		require.Error(t, err)
		require.Zero(t, from)
	})
}

func FuzzDial(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, b []byte) { require.Error(t, Dial(saying(b), secret, dialer, acceptor)) })
}
