package launch

import (
	"bytes"
	"context"
	"fmt"

	"github.com/oriel-hpc/oriel/internal/launch/control"
	"github.com/oriel-hpc/oriel/ucs/status"
)

type fetch struct {
	done    chan struct{}
	address []byte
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
