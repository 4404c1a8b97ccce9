package trace

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/report"
)

const ms = int64(time.Millisecond)

func stranger(pid int32, name string) process {
	p := process{pid: pid}
	copy(p.name[:], name)
	return p
}

func TestSummaryJoinsWaitsToTheKernelsEvents(t *testing.T) {
	r := NewRecording()
	r.traced, r.lost = true, 3
	r.addHeld(span{0, 20 * ms}, 0, stranger(77, "backup\n\u202e")) // half-way through its turn
	r.addHeld(span{0, 40 * ms}, 0, stranger(77, "backup\n\u202e"))
	r.addHeld(span{40 * ms, 45 * ms}, 0, process{root: 100, pid: 100})
	r.addQueued(span{10 * ms, 46 * ms}, 101, 5, 0)
	r.addQueued(span{41 * ms, 43 * ms}, 101, 6, 0)
	r.addQueued(span{0, 9 * ms}, 99, 99, 0) // the guard
	r.addRetransmit(retransmit{time: 60 * ms, root: 100})
	r.AddWaits(0, []report.Wait{
		{What: "fence", Number: 812, Peer: 1, Start: 6 * ms, End: 46 * ms},
		{What: "receive", Peer: -1, Start: 45 * ms, End: 65 * ms},
	})
	r.SetRanks([]int{100, 101})

	var b bytes.Buffer
	require.NoError(t, r.WriteSummary(&b, 2))
	assert.Equal(t, `
Queued for a CPU, summed over each rank's threads:
  rank 1: 38 ms, at most 36 ms at a time
       30 ms behind process backup?? (pid 77)
        7 ms behind rank 0
        1 ms behind unrecorded processes
  rank 0: 0 us, at most 0 us at a time

TCP retransmits: 1, 1 by rank 0

Longest waits:
  rank 0: fence 812 waited 40 ms for rank 1, which was queued behind process
    backup?? (pid 77) for 30 ms and behind others for 6 ms
  rank 0: receive waited 20 ms; rank 0 itself had a TCP retransmit

Kernel events lost: 3. The totals may be too low.
Waits lost by the ranks: 2. They are in the totals only.
`, b.String())

	b.Reset()
	require.NoError(t, r.WriteTimeline(&b))
	assert.True(t, json.Valid(b.Bytes()))
	assert.Equal(t, 2, strings.Count(b.String(), `"waits"`), "waits that overlap need a track each")
	assert.NotContains(t, b.String(), `"pid":99`)
}

func TestLongJobKeepsItsTotalsAndItsLongestEvents(t *testing.T) {
	r := NewRecording()
	r.addQueued(span{0, ms}, 100, 1, 0)
	for i := range int64(maxKept) {
		when := span{ms + i*10, ms + i*10 + 10}
		if i < maxShares+10 {
			r.addHeld(when, 0, process{pid: int32(i + 1)})
		}
		r.addQueued(when, 100, 1, 0)
	}
	assert.Equal(t, time.Millisecond+10*maxKept, r.account(100).queued)
	require.Len(t, r.stalls.items, 1)
	assert.Equal(t, time.Millisecond, r.stalls.items[0].length())
	assert.Equal(t, maxKept, r.stalls.omitted)
	assert.Len(t, r.account(100).behind, maxShares)
	assert.LessOrEqual(t, len(r.turns[0]), maxTurns)
}
