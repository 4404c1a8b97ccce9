package tcp

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lingerTime is how long a closed connection waits for a peer that takes nothing.
	lingerTime = 30 * time.Second

	// lastGrace replaces lingerTime once the transport is closing.
	lastGrace = time.Second

	maxPause = 20 * time.Millisecond
)

// lingerers closes sockets without losing what they have yet to deliver.
//
// The kernel answers bytes that reach a closed socket with a reset, and drops
// all that it still had to send. So a socket stays open, discarding what
// arrives, until the peer has everything or has finished sending.
type lingerers struct {
	group sync.WaitGroup

	mu    sync.Mutex
	limit time.Time // when all must give up; zero until wait
}

// close ends the stream and takes over fd. It does not block.
func (l *lingerers) close(fd int) {
	if discard(fd) || undelivered(fd) == 0 {
		_ = unix.Close(fd)
		return
	}
	_ = unix.Shutdown(fd, unix.SHUT_WR) // fails only if the peer is gone, which discard sees
	l.group.Go(func() {
		l.linger(fd)
		_ = unix.Close(fd)
	})
}

func (l *lingerers) linger(fd int) {
	left, progress := undelivered(fd), time.Now()
	for pause := 100 * time.Microsecond; left > 0 && l.patient(progress); pause = min(2*pause, maxPause) {
		time.Sleep(pause)
		if discard(fd) {
			return
		}
		if now := undelivered(fd); now < left {
			left, progress = now, time.Now()
		}
	}
}

func (l *lingerers) patient(progress time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(progress) < lingerTime && (l.limit.IsZero() || time.Now().Before(l.limit))
}

// wait returns when every socket is closed. The kernel goes on delivering for
// those that it cuts short, unless their peers send more.
func (l *lingerers) wait() {
	l.mu.Lock()
	l.limit = time.Now().Add(lastGrace)
	l.mu.Unlock()
	l.group.Wait()
}

// discard drops what has arrived, and reports whether no more can.
func discard(fd int) (ended bool) {
	var scrap [16 << 10]byte
	for range 512 { // a bound for a peer that never stops
		n, errno := receive(fd, scrap[:])
		if errno == unix.EAGAIN {
			return false
		}
		if n <= 0 && errno != unix.EINTR {
			return true
		}
	}
	return false
}
