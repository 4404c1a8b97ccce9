package launch

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oriel-hpc/oriel/internal/fault"
	"github.com/oriel-hpc/oriel/internal/launch/control"
	"github.com/oriel-hpc/oriel/internal/report"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// member is a Job that a control.Hub serves.
//
// It writes from the caller's goroutine, so that an Abort or Close is on its way
// even if the process exits next. All that it can have outstanding fits in a
// socket's buffer, so a stopped launcher does not block those writes. The
// exception is recorded waits, which a launcher that asks for them must read.
type member struct {
	id     Identity
	conn   net.Conn
	served <-chan struct{} // in process only: closed when the hub has let go

	remote bool // the hub is in rank 0's process, and ends with it
	spent  bool // the hub's end would be no news; only the reader uses it

	published    atomic.Bool
	abort, leave sync.Once

	settled chan struct{} // closed once outcome is set
	outcome error
	done    chan struct{} // closed when the reader has ended and err is set
	err     error
	closed  atomic.Bool

	slots   chan struct{} // holds a token for each unanswered fetch
	mu      sync.Mutex
	fetches map[int]*fetch

	watchMu sync.Mutex // held while notify runs, to keep notices in order
	notify  func(Notice)
	backlog []Notice

	teller
}

type fetch struct {
	done    chan struct{}
	address []byte
}

// greet asks the hub behind conn for a place in its next job. It owns conn.
func greet(ctx context.Context, conn net.Conn, remote bool) (*member, error) {
	in := control.NewReader(conn)
	// A failed write shows in the read, which may also find the reason for it.
	_ = control.Write(conn, &control.Message{Kind: control.Hello, Version: control.Version})
	stop := context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })
	msg, err := in.Read()
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil:
		err = fmt.Errorf("%w: the launcher did not answer: %w", status.ErrPeerFailed, err)
	case msg.Kind == control.Refused:
		err = fmt.Errorf("%w: %s", status.ErrInvalid, msg.Cause)
	case msg.Kind != control.Welcome || msg.Version != control.Version || msg.Rank < 0 || msg.Rank >= msg.Size:
		err = fmt.Errorf("%w: the launcher does not speak version %d of the control protocol", status.ErrInvalid, control.Version)
	}
	if err != nil {
		_ = control.Write(conn, &control.Message{Kind: control.Leave})
		_ = conn.Close()
		return nil, err
	}
	m := &member{
		id:      Identity{Rank: msg.Rank, Size: msg.Size, Job: msg.Job, Secret: msg.Data, OneHost: true},
		conn:    conn,
		remote:  remote,
		settled: make(chan struct{}),
		done:    make(chan struct{}),
		slots:   make(chan struct{}, control.MaxFetches),
		fetches: make(map[int]*fetch),
	}
	m.detail, m.joined = msg.Detail, report.Now()
	go m.read(in)
	return m, nil
}

func (m *member) Identity() Identity { return m.id }

func (m *member) Publish(ctx context.Context, address []byte, patience time.Duration) error {
	var err error
	switch {
	case m.closed.Load():
		err = status.ErrClosed
	case len(address) > control.MaxAddress:
		err = fmt.Errorf("%w: %d bytes, and at most %d are allowed", status.ErrLimit, len(address), control.MaxAddress)
	case m.published.Swap(true):
		err = fmt.Errorf("%w: this rank has already published one", status.ErrInvalid)
	default:
		m.waitsFrom.Store(report.Now())
		m.send(&control.Message{Kind: control.Publish, Data: address, Patience: patience})
		if err = m.await(ctx, m.settled); err == nil {
			return m.outcome
		}
	}
	return &status.Error{Op: "publish address", Rank: -1, Err: err}
}

func (m *member) Address(ctx context.Context, rank int) ([]byte, error) {
	f, err := m.request(ctx, rank)
	if err == nil {
		err = m.await(ctx, f.done)
	}
	if err != nil {
		return nil, &status.Error{Op: fmt.Sprintf("fetch address of rank %d", rank), Rank: -1, Err: err}
	}
	return bytes.Clone(f.address), nil
}

// request asks for a rank's address, unless that is already under way.
func (m *member) request(ctx context.Context, rank int) (*fetch, error) {
	switch {
	case m.closed.Load():
		return nil, status.ErrClosed
	case rank < 0 || rank >= m.id.Size:
		return nil, fmt.Errorf("%w: the job has %d ranks", status.ErrOutOfRange, m.id.Size)
	case !isClosed(m.settled) || m.outcome != nil:
		return nil, fmt.Errorf("%w: Publish has not succeeded", status.ErrInvalid)
	}
	select {
	case m.slots <- struct{}{}:
	case <-m.done:
		return nil, m.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	m.mu.Lock()
	f, asked := m.fetches[rank]
	if !asked {
		f = &fetch{done: make(chan struct{})}
		m.fetches[rank] = f
	}
	m.mu.Unlock()
	if asked {
		<-m.slots
	} else {
		m.send(&control.Message{Kind: control.Fetch, Rank: rank})
	}
	return f, nil
}

func (m *member) Watch(notify func(Notice)) {
	m.watchMu.Lock()
	defer m.watchMu.Unlock()
	m.notify = notify
	for _, n := range m.backlog {
		if !m.closed.Load() {
			notify(n)
		}
	}
	m.backlog = nil
}

func (m *member) Abort(cause string) {
	m.abort.Do(func() {
		m.send(&control.Message{Kind: control.Abort, Cause: control.Clip(cause)})
		m.volunteer()
	})
}

// Close waits for a call of notify that is under way, so notify must not call it.
func (m *member) Close() error {
	m.leave.Do(func() {
		m.closed.Store(true)
		m.volunteer()
		m.send(&control.Message{Kind: control.Leave})
		_ = m.conn.Close()
		<-m.done
		m.recorder.Wait()
		if m.served != nil {
			<-m.served
		}
	})
	return nil
}

// send leaves it to the reader to report a broken connection.
func (m *member) send(msg *control.Message) { _ = control.Write(m.conn, msg) }

// await waits for event, which wins if the connection or ctx has ended too.
func (m *member) await(ctx context.Context, event <-chan struct{}) (err error) {
	select {
	case <-event:
	case <-m.done:
		err = m.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if isClosed(event) {
		return nil
	}
	return err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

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
