package report

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stuck is a job whose ranks all wait in a barrier for rank 77, with a call of that name.
func stuck(what string) []Rank {
	ranks := make([]Rank, 256)
	for i := range ranks {
		waited := time.Duration(i+1) * time.Second
		ranks[i] = Rank{
			Rank: i, Elapsed: time.Hour, Waited: Totals{{what, 1e9, waited, waited}},
			Traffic: []Traffic{{Peer: i ^ 1, Transport: "tcp", Sent: 1 << 40, Received: 1 << 40, RoundTrip: time.Millisecond}},
			Waiting: []Wait{{What: what, Number: 812, Peer: i ^ 1, End: int64(waited)}},
		}
	}
	ranks[77].Waiting = nil
	return ranks
}

func render(t *testing.T, write func(io.Writer, []Rank) error, ranks []Rank) string {
	var text strings.Builder
	require.NoError(t, write(&text, ranks))
	t.Log(text.String())
	assert.Less(t, strings.Count(text.String(), "\n"), 40)
	for line := range strings.Lines(text.String()) {
		assert.Regexp(t, `^[ -~]{0,80}\n$`, line)
	}
	return text.String()
}

func TestLargeJobStaysShort(t *testing.T) {
	ranks := stuck("barrier")
	text := render(t, Waiting, ranks)
	assert.Contains(t, text, "in no call that waits: rank 77\n")
	assert.Regexp(t, `ranks 0-76,78-255 +barrier 812 +rank 77 +256.00 s`, text)

	ranks[9].Traffic[0].Retransmits = 5
	text = render(t, Summary, ranks)
	assert.Regexp(t, `barrier +256000000000 +32896 s +256.00 s on rank 255`, text)
	assert.Regexp(t, `RETRANSMITS\n  9 to 8 +tcp +1.0 TiB +1.0 ms +5\n`, text)
}

func TestTextFromRanksStaysText(t *testing.T) {
	ranks := stuck("\x1b[2J\n\t\u009b" + strings.Repeat("x", 500))
	for i := 0; i < len(ranks); i += 2 {
		ranks[i].State, ranks[i].Waiting = Silent, nil
	}
	assert.Contains(t, render(t, Waiting, ranks), "did not answer: ranks 0,2,4,")
	assert.Contains(t, render(t, Summary, ranks), "ended without a report: ranks 0,2,4,")
}

func TestTrimKeepsTheSums(t *testing.T) {
	var r Rank
	for peer := range 1024 {
		r.Traffic = append(r.Traffic, Traffic{Peer: peer, Transport: "shm", Sent: uint64(peer)})
	}
	r.Trim()
	require.Len(t, r.Traffic, maxPeers+1)
	assert.Equal(t, 1023, r.Traffic[0].Peer)
	var sum Traffic
	for _, traffic := range r.Traffic {
		sum.add(traffic)
	}
	assert.EqualValues(t, 1023*1024/2, sum.Sent)
}

// FuzzAccount has a rank say anything of itself.
func FuzzAccount(f *testing.F) {
	f.Add(`{"Elapsed":-1,"Waited":[{"What":"\u001b","Time":-5}],"Waiting":[{"Peer":-9}],"Traffic":[{"Sent":18446744073709551615}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var account, r Rank
		_ = json.Unmarshal([]byte(text), &account) // what it filled in is as good an input
		r.Merge(&account)
		var out strings.Builder
		require.NoError(t, Summary(&out, []Rank{r}))
		require.NoError(t, Waiting(&out, []Rank{r}))
		require.Regexp(t, `^[ -~\n]*$`, out.String())
	})
}
