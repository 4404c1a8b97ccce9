package launch

import (
	"fmt"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/launch/control"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func (m *member) read(in *control.Reader) {
	defer close(m.done)
	msg, err := in.Read()
	for ; err == nil; msg, err = in.Read() {
		m.handle(msg)
	}
	if m.closed.Load() {
		m.err = status.ErrClosed
		return
	}
	if m.remote {
		const cause = "ended without leaving the job, or cannot be reached"
		if m.spent {
			m.err = fault.Rank(0, "it holds the job's addresses, and has left")
		} else {
			m.err = fault.Rank(0, cause)
			m.deliver(Notice{Rank: 0, Cause: cause})
		}
		m.settle(fault.In("start job", m.err))
		return
	}
	cause := "lost the launcher: " + err.Error()
	m.err = fmt.Errorf("%w: %s", status.ErrPeerFailed, cause)
	m.deliver(Notice{Rank: m.id.Rank, Aborted: true, Cause: cause})
}

func (m *member) handle(msg *control.Message) {
	if msg.Rank < 0 || msg.Rank >= m.id.Size {
		return
	}
	switch msg.Kind {
	case control.Ready:
		m.settle(nil)
	case control.Failed:
		m.settle(&status.Error{Op: "start job", Rank: msg.Rank, Err: fmt.Errorf("%w: %s", status.ErrPeerFailed, msg.Cause)})
	case control.Ask:
		m.tell(control.Answer)
	case control.Aborted, control.Ended:
		m.trouble.Do(m.volunteer)
		m.deliver(Notice{Rank: msg.Rank, Aborted: msg.Kind == control.Aborted, Cause: msg.Cause})
		if m.remote && msg.Kind == control.Aborted && isClosed(m.settled) {
			m.spent = true
			m.send(&control.Message{Kind: control.Leave}) // rank 0 waits until all have heard
		}
	case control.Leave:
		m.spent = true
	case control.Address:
		m.mu.Lock()
		f := m.fetches[msg.Rank]
		delete(m.fetches, msg.Rank)
		m.mu.Unlock()
		if f != nil {
			f.address = msg.Data
			close(f.done)
			<-m.slots
		}
	}
}

func (m *member) settle(outcome error) {
	if !isClosed(m.settled) {
		m.outcome = outcome
		close(m.settled)
	}
}

func (m *member) deliver(n Notice) {
	m.watchMu.Lock()
	defer m.watchMu.Unlock()
	if m.notify == nil {
		m.backlog = append(m.backlog, n)
	} else {
		m.notify(n)
	}
}
