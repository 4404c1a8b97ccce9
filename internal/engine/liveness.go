package engine

import (
	"fmt"
	"time"

	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// silenceTicks is how many looks at a peer PEER_TIMEOUT is cut into. A peer is
// given up at most two of them late.
const silenceTicks = 16

// watchSilence pings the peers that have been quiet, and fails those that do
// not answer. It counts ticks and not time, so a pause of this process is held
// against nobody.
func (w *Worker) watchSilence() {
	timeout := w.context.settings.PeerTimeout
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		timer.Reset(max(timeout/silenceTicks, time.Millisecond))
		select {
		case <-w.life.Done():
			return
		case <-timer.C:
		}
		w.lock()
		for _, list := range [][]*Endpoint{w.inMemory, w.sockets} {
			for _, e := range list {
				if e != w.self && e.conn != nil {
					e.checkSilence(timeout)
				}
			}
		}
		w.unlock()
	}
}

func (e *Endpoint) checkSilence(timeout time.Duration) {
	if e.in.silent >= silenceTicks && e.receive() {
		return // the answer was waiting to be read
	}
	// The first tick only starts the count: the peer was heard since the one before.
	switch e.in.silent++; {
	case e.in.silent == 2:
		e.tell(wire.Header{Type: wire.Ping}, nil)
	case e.in.silent >= 2+silenceTicks:
		e.end(e.Blame(fmt.Errorf("%w: it has been silent for %v (ORIEL_PEER_TIMEOUT)", status.ErrPeerFailed, timeout)))
	}
}
