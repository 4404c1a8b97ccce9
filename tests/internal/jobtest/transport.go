package jobtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// transportsVariable has no ORIEL_ prefix, which would draw a warning of a misspelt setting.
const transportsVariable = "JOBTEST_TRANSPORTS"

// A Transport says what connects a job's ranks.
type Transport string

// The transports.
const (
	SHM Transport = "shm"
	TCP Transport = "tcp"

	// Mix has ranks 2, 5, 8 and so on use TCP alone, and the rest share memory
	// with one another. Jobs of under three ranks do not run on it.
	Mix Transport = "mix"
)

// A layout is the meaning of a Transport.
type layout struct {
	tls      [][]string // what each rank may use, best first; the ranks go round the list
	devices  string     // NET_DEVICES
	minRanks int
}

const loopback = "lo,lo0"

var layouts = map[Transport]layout{
	SHM: {tls: [][]string{{"shm"}}, devices: loopback},
	TCP: {tls: [][]string{{"tcp"}}, devices: loopback},
	Mix: {tls: [][]string{{"shm", "tcp"}, {"shm", "tcp"}, {"tcp"}}, devices: loopback, minRanks: 3},
}

func selected(t *testing.T) []Transport {
	t.Helper()
	transports, err := parseTransports(os.Getenv(transportsVariable))
	require.NoError(t, err)
	return transports
}

func parseTransports(list string) ([]Transport, error) {
	var named []Transport
	for name := range strings.SplitSeq(strings.ToLower(list), ",") {
		tr := Transport(strings.TrimSpace(name))
		if tr == "" || slices.Contains(named, tr) {
			continue
		}
		if _, ok := layouts[tr]; !ok {
			return nil, fmt.Errorf("%w: %s names %q: want a comma list of %v",
				status.ErrInvalid, transportsVariable, tr, slices.Sorted(maps.Keys(layouts)))
		}
		named = append(named, tr)
	}
	if named == nil {
		return []Transport{SHM, TCP, Mix}, nil
	}
	return named, nil
}

func (tr Transport) allowed(rank int) []string {
	tls := layouts[tr].tls
	return tls[rank%len(tls)]
}

// Options returns the settings that put a rank on tr.
func (tr Transport) Options(rank int) []ucp.Option { return tr.only(tr.allowed(rank)...) }

func (tr Transport) only(names ...string) []ucp.Option {
	return []ucp.Option{
		ucp.WithSetting("TLS", strings.Join(names, ",")),
		ucp.WithSetting("NET_DEVICES", layouts[tr].devices),
	}
}

// Between returns the name that the endpoint from one rank to another has on tr.
func (tr Transport) Between(from, to int) string {
	if from == to {
		return "self"
	}
	for _, name := range tr.allowed(from) {
		if slices.Contains(tr.allowed(to), name) {
			return name
		}
	}
	return ""
}

// EachTransport runs f in a subtest for each selected transport that is not a
// mix: for tests that make their own workers or jobs.
func EachTransport(t *testing.T, f func(*testing.T, Transport)) {
	t.Helper()
	for _, tr := range selected(t) {
		if len(layouts[tr].tls) == 1 {
			t.Run(string(tr), func(t *testing.T) {
				tr.skipIfUnavailable(t)
				f(t, tr)
			})
		}
	}
}

func (tr Transport) skipIfUnavailable(t *testing.T) {
	t.Helper()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(layouts[tr].tls...)))) {
		probe, err := ucp.NewContext(tr.only(name)...)
		if errors.Is(err, status.ErrUnavailable) {
			t.Skip(err)
		}
		require.NoError(t, err)
		require.NoError(t, probe.Close(t.Context()))
	}
}

// verify checks what connects a rank to the first and the next. More would make
// the connections of a large job grow as the square of its size.
func (tr Transport) verify(ctx context.Context, t *T, c *comm.Comm) {
	for _, peer := range []int{0, (c.Rank() + 1) % c.Size()} {
		ep, err := c.Endpoint(ctx, peer)
		if errors.Is(err, status.ErrClosed) {
			return // the test closed c itself
		}
		require.NoError(t, err)
		require.Equal(t, tr.Between(c.Rank(), peer), ep.Transport(), "the transport to rank %d", peer)
	}
}
