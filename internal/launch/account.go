package launch

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/oriel-hpc/oriel/internal/launch/control"
	"github.com/oriel-hpc/oriel/internal/report"
)

// recordEvery is how often recorded waits go to the launcher.
const recordEvery = 50 * time.Millisecond

// roomPatience is how long they wait for a launcher that does not read, before they are dropped.
const roomPatience = 3 * time.Second

// A Subject is what a rank describes to its launcher. Its methods work after it has closed.
type Subject interface {
	Account() report.Rank
	RecordWaits()
	TakeWaits() (waits []report.Wait, dropped uint64)
}

// Describe lets job's launcher see into s, if it is one that looks. It is called once, before Publish.
func Describe(job Job, s Subject) {
	if m, ok := job.(*member); ok {
		m.describe(s)
	}
}

// teller is the part of a member that tells of its rank.
type teller struct {
	detail    control.Detail
	joined    int64        // a time from report.Now
	waitsFrom atomic.Int64 // likewise: when Publish began, or 0
	trouble   sync.Once
	recorder  sync.WaitGroup

	tellMu  sync.Mutex // held while telling, so that the last account sent is the latest
	subject Subject
	dropped uint64 // waits that the subject had no room for
	unsent  uint64 // waits that the connection had no room for
	stalled bool   // it had none when last tried
}

func (m *member) describe(s Subject) {
	m.tellMu.Lock()
	defer m.tellMu.Unlock()
	if m.subject = s; m.detail >= control.Records {
		s.RecordWaits()
		m.recorder.Go(m.record)
	}
}

func (m *member) record() {
	tick := time.NewTicker(recordEvery)
	defer tick.Stop()
	for {
		select {
		case <-m.done:
			return
		case <-tick.C:
			m.tellMu.Lock()
			m.sendWaits()
			m.tellMu.Unlock()
		}
	}
}

// sendWaits runs under tellMu.
func (m *member) sendWaits() {
	var waits []report.Wait
	waits, m.dropped = m.subject.TakeWaits()
	for batch := range slices.Chunk(waits, control.MaxWaits) {
		patience := roomPatience
		if m.stalled {
			patience = 0
		}
		if m.stalled = !hasRoom(m.conn, patience); m.stalled {
			m.unsent += uint64(len(batch))
		} else {
			m.send(&control.Message{Kind: control.Waits, Waits: batch})
		}
	}
}

// hasRoom waits a while for conn to be writable. On Linux most of its buffer is
// then free, which holds a batch of waits and all that a rank may say after it.
func hasRoom(conn net.Conn, patience time.Duration) bool {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return true
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	ready, deadline := 0, time.Now().Add(patience)
	_ = raw.Control(func(fd uintptr) { // a closed connection has no room
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			left := max(time.Until(deadline), 0)
			ready, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, int(left.Milliseconds()))
		}
	})
	return ready > 0
}

// volunteer gives an account if the launcher wants one: the process may end at any time now.
func (m *member) volunteer() {
	if m.detail >= control.Accounts {
		m.tell(control.Account)
	}
}

func (m *member) tell(kind control.Kind) {
	m.tellMu.Lock()
	defer m.tellMu.Unlock()
	var account report.Rank
	if m.subject != nil {
		m.sendWaits()
		account = m.subject.Account()
	}
	now := report.Now()
	account.Elapsed, account.Dropped = time.Duration(now-m.joined), m.dropped+m.unsent
	if start := m.waitsFrom.Load(); start != 0 && !isClosed(m.settled) {
		account.Waiting = append(account.Waiting, report.Wait{What: "init", Peer: -1, Start: start, End: now})
	}
	account.Trim()
	m.send(&control.Message{Kind: kind, Account: &account})
}
