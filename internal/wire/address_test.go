package wire

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/oriel-hpc/oriel/ucs/status"
)

var sampleAddress = Address{
	Peer:   Peer{Job: 1 << 63, Rank: -1},
	Secret: []byte("secret"),
	Routes: []Route{{"shm", []byte{1, 2, 3}}, {"tcp", nil}},
}

// checkExactLength requires parse to take whole, and nothing shorter or longer.
func checkExactLength[T any](t *testing.T, whole []byte, parse func([]byte) (T, error)) {
	t.Helper()
	longer := append(whole, 0)
	for n := range len(longer) + 1 {
		if _, err := parse(longer[:n:n]); n == len(whole) {
			assert.NoError(t, err)
		} else {
			assert.ErrorIs(t, err, status.ErrInvalid, "%d bytes of %d", n, len(whole))
		}
	}
}

func TestAddressRoundTrip(t *testing.T) {
	field := rapid.SliceOfN(rapid.Byte(), 0, 300)
	rapid.Check(t, func(t *rapid.T) {
		a := &Address{Peer: rapid.Make[Peer]().Draw(t, "peer"), Secret: field.Draw(t, "secret")}
		for range rapid.IntRange(0, 5).Draw(t, "routes") {
			a.Routes = append(a.Routes, Route{string(field.Draw(t, "transport")), field.Draw(t, "address")})
		}
		got, err := ParseAddress(a.Encode())
		require.NoError(t, err)
		require.Equal(t, a, got)
	})
}

func TestAddressOfWrongLength(t *testing.T) {
	checkExactLength(t, sampleAddress.Encode(), ParseAddress)
}

func TestAddressLimit(t *testing.T) {
	var a Address
	a.Secret = make([]byte, MaxAddress-len(a.Encode()))
	_, err := ParseAddress(a.Encode())
	assert.NoError(t, err)
	a.Secret = append(a.Secret, 0)
	_, err = ParseAddress(a.Encode())
	assert.ErrorIs(t, err, status.ErrLimit)
}

func TestAddressOfAnotherVersion(t *testing.T) {
	b := sampleAddress.Encode()
	b[0]++
	_, err := ParseAddress(b)
	assert.ErrorIs(t, err, status.ErrInvalid)
	assert.ErrorContains(t, err, fmt.Sprintf("version %d: it says version %d", Version, Version+1))
}

func TestOneOfTwoPeersDecides(t *testing.T) {
	ascending := []Peer{{0, -1}, {0, 0}, {0, 9}, {1, -1}, {1 << 63, 0}}
	for i, p := range ascending {
		for j, q := range ascending {
			assert.Equal(t, i < j, p.Less(q), "%v and %v", p, q)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	whole := sampleAddress.Encode()
	for _, seed := range [][]byte{nil, whole, whole[:len(whole)-3], new(Address).Encode(), []byte("host:1234")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		a, err := ParseAddress(b)
		if err != nil {
			requireRefusal(t, err)
			return
		}
		require.Equal(t, b, a.Encode())
	})
}
