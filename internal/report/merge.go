package report

import (
	"cmp"
	"slices"
	"time"
)

// The most that a Rank holds after Trim, which keeps it within one control message.
const (
	maxPeers   = 64
	maxKinds   = 64
	maxWaiting = 64
)

// Totals has one Total for each kind of wait.
type Totals []Total

// Count adds one wait.
func (ts *Totals) Count(what string, took time.Duration) { ts.add(Total{what, 1, took, took}) }

// Merge adds others, and puts the kinds that took most time first.
func (ts *Totals) Merge(others Totals) {
	for _, t := range others {
		ts.add(t)
	}
	slices.SortStableFunc(*ts, func(a, b Total) int { return cmp.Compare(b.Time, a.Time) })
}

func (ts *Totals) add(more Total) {
	for i := range *ts {
		if t := &(*ts)[i]; t.What == more.What {
			t.Count, t.Time, t.Longest = t.Count+more.Count, t.Time+more.Time, max(t.Longest, more.Longest)
			return
		}
	}
	*ts = append(*ts, more)
}

func (ts Totals) time() (sum time.Duration) {
	for _, t := range ts {
		sum += t.Time
	}
	return sum
}

// AddTraffic adds more to the entry for its peer and transport, or appends it.
func AddTraffic(list []Traffic, more Traffic) []Traffic {
	i := slices.IndexFunc(list, func(t Traffic) bool { return t.Peer == more.Peer && t.Transport == more.Transport })
	if i < 0 {
		return append(list, more)
	}
	list[i].add(more)
	return list
}

func (t *Traffic) add(more Traffic) {
	t.Sent += more.Sent
	t.Received += more.Received
	t.Queued += more.Queued
	t.Retransmits += more.Retransmits
	t.RoundTrip = max(t.RoundTrip, more.RoundTrip)
}

func byVolume(a, b Traffic) int { return cmp.Compare(b.Sent+b.Received, a.Sent+a.Received) }

// Merge adds the account of another job of the same rank.
func (r *Rank) Merge(other *Rank) {
	r.Elapsed += other.Elapsed
	r.Dropped += other.Dropped
	r.Waited.Merge(other.Waited)
	r.Waiting = append(r.Waiting, other.Waiting...)
	for _, t := range other.Traffic {
		r.Traffic = AddTraffic(r.Traffic, t)
	}
	r.Trim()
}

// Trim keeps the oldest waits and the busiest peers. The other peers' traffic
// is summed up by transport.
func (r *Rank) Trim() {
	slices.SortStableFunc(r.Waiting, func(a, b Wait) int { return cmp.Compare(a.Start, b.Start) })
	r.Waiting, r.Waited = first(r.Waiting, maxWaiting), first(r.Waited, maxKinds)
	if len(r.Traffic) <= maxPeers {
		return
	}
	slices.SortStableFunc(r.Traffic, byVolume)
	kept := slices.Clone(r.Traffic[:maxPeers])
	for _, t := range r.Traffic[maxPeers:] {
		t.Peer = -1
		kept = AddTraffic(kept, t)
	}
	r.Traffic = first(kept, maxPeers+maxKinds)
}

func first[S ~[]E, E any](s S, n int) S { return s[:min(n, len(s))] }
