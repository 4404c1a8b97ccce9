// Package report holds what ranks tell their launcher of their traffic and their
// waits, and puts it into words.
package report

import (
	"time"

	"golang.org/x/sys/unix"
)

// A Wait is a stretch of time that a rank spent in a call that could not go on.
type Wait struct {
	What   string // such as "fence", "allreduce", "receive" or "lock"
	Number uint64 // of a collective on its communicator or window, or 0
	Peer   int    // the job's rank that was waited for, or -1
	Start  int64  // nanoseconds on CLOCK_MONOTONIC
	End    int64  // likewise; of a wait that goes on, when it was looked at
}

// Duration is how long the wait took, or has taken so far.
func (w Wait) Duration() time.Duration { return time.Duration(w.End - w.Start) }

// A Rank is one rank's account of itself.
type Rank struct {
	Rank    int
	State   State
	Elapsed time.Duration // since it joined the job
	Traffic []Traffic
	Waited  Totals
	Waiting []Wait // now, the oldest first
	Dropped uint64 // recorded waits that never reached the launcher
}

// State says whether a Rank has anything but its number, and if not, why.
type State int

// The states of a rank.
const (
	Answered State = iota
	Silent         // it is in a job, and gave no account
	Outside        // it has not joined a job, or has left it
	Exited
)

// Traffic is what passed between a rank and one peer.
type Traffic struct {
	Peer           int // the job's rank, or -1 for all others on this transport
	Transport      string
	Ended          bool
	Sent, Received uint64 // bytes
	Queued         int    // operations that wait to be sent or answered
	RoundTrip      time.Duration
	Retransmits    uint64
}

// A Total sums up the waits of one kind.
type Total struct {
	What          string
	Count         uint64
	Time, Longest time.Duration
}

// Now reads the clock of a Wait.
func Now() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every system has this clock
	return now.Nano()
}
