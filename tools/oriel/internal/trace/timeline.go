package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
)

// A timelineEvent is one element of the Chrome trace-event format.
type timelineEvent struct {
	Phase    string       `json:"ph"`
	Name     string       `json:"name"`
	Category string       `json:"cat,omitempty"`
	Process  root         `json:"pid"`
	Track    int32        `json:"tid"`
	Time     float64      `json:"ts"` // microseconds on CLOCK_MONOTONIC
	Duration float64      `json:"dur,omitempty"`
	Args     timelineArgs `json:"args,omitzero"`
}

type timelineArgs struct {
	Name       string `json:"name,omitempty"`
	CPU        *int32 `json:"cpu,omitempty"`
	Peer       *int   `json:"peer,omitempty"`
	LocalPort  uint16 `json:"local_port,omitempty"`
	RemotePort uint16 `json:"remote_port,omitempty"`
}

// firstOwnTrack is past every thread ID, for tracks that stand for no thread.
const firstOwnTrack = 1 << 22

// A timeline writes events one by one. Its writer keeps the first error.
type timeline struct {
	w         *bufio.Writer
	separator string
	lastTrack int32
}

func (t *timeline) add(e timelineEvent) {
	data, _ := json.Marshal(e) // every value of the type can be encoded
	fmt.Fprint(t.w, t.separator, string(data))
	t.separator = ",\n"
}

func (t *timeline) addSpan(s span, e timelineEvent) {
	e.Phase, e.Time, e.Duration = "X", float64(s.start)/1e3, float64(s.length())/1e3
	t.add(e)
}

func (t *timeline) nameTrack(of root, track int32, name string) {
	t.add(timelineEvent{Phase: "M", Name: "thread_name", Process: of, Track: track, Args: timelineArgs{Name: name}})
}

func (t *timeline) newTrack(of root, name string) int32 {
	t.lastTrack++
	t.nameTrack(of, t.lastTrack, name)
	return t.lastTrack
}

// WriteTimeline writes the recording as Chrome trace-event JSON, which Perfetto opens.
func (r *Recording) WriteTimeline(w io.Writer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &timeline{w: bufio.NewWriter(w), lastTrack: firstOwnTrack}
	fmt.Fprint(t.w, `{"displayTimeUnit":"ms","traceEvents":[`, "\n")
	for rank, of := range r.roots {
		t.add(timelineEvent{Phase: "M", Name: "process_name", Process: of, Args: timelineArgs{Name: fmt.Sprint("rank ", rank)}})
	}
	r.drawWaits(t)
	r.drawStalls(t)
	r.drawRetransmits(t)
	fmt.Fprint(t.w, "\n]}\n")
	return t.w.Flush()
}

// drawWaits spreads a rank's waits over as many tracks as it had waits at once,
// because the slices of one track may not overlap.
func (r *Recording) drawWaits(t *timeline) {
	type lane struct {
		track int32
		end   int64
	}
	lanes := make([][]lane, len(r.roots))
	slices.SortFunc(r.waits.items, func(x, y wait) int { return cmp.Compare(x.start, y.start) })
	for _, w := range r.waits.items {
		of := r.roots[w.rank]
		i := slices.IndexFunc(lanes[w.rank], func(l lane) bool { return l.end <= w.start })
		if i < 0 {
			i = len(lanes[w.rank])
			lanes[w.rank] = append(lanes[w.rank], lane{track: t.newTrack(of, "waits")})
		}
		lanes[w.rank][i].end = w.end
		e := timelineEvent{Name: w.String(), Category: "wait", Process: of, Track: lanes[w.rank][i].track}
		if w.peer >= 0 {
			e.Args.Peer = &w.peer
		}
		t.addSpan(w.span, e)
	}
}

func (r *Recording) drawStalls(t *timeline) {
	named := make(map[int32]bool)
	slices.SortFunc(r.stalls.items, func(x, y stall) int { return cmp.Compare(x.start, y.start) })
	for _, s := range r.stalls.items {
		if _, isRank := r.ranks[s.root]; !isRank {
			continue
		}
		if !named[s.thread] {
			named[s.thread] = true
			t.nameTrack(s.root, s.thread, "queued thread")
		}
		t.addSpan(s.span, timelineEvent{Name: "behind " + r.describe(s.holder, s.root), Category: "queued",
			Process: s.root, Track: s.thread, Args: timelineArgs{CPU: &s.cpu}})
	}
}

func (r *Recording) drawRetransmits(t *timeline) {
	tracks := make(map[root]int32)
	for _, x := range r.retransmits {
		if tracks[x.root] == 0 {
			tracks[x.root] = t.newTrack(x.root, "TCP")
		}
		t.add(timelineEvent{Phase: "i", Name: "retransmit", Category: "tcp", Process: x.root, Track: tracks[x.root],
			Time: float64(x.time) / 1e3, Args: timelineArgs{LocalPort: x.local, RemotePort: x.remote}})
	}
}
