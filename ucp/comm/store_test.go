package comm_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
	"github.com/oriel-hpc/oriel/ucs/reduce"
)

// slotStore keeps each value in a channel with room for one.
type slotStore struct{ slots sync.Map }

func (s *slotStore) slot(key string) chan []byte {
	slot, _ := s.slots.LoadOrStore(key, make(chan []byte, 1))
	return slot.(chan []byte)
}

func (s *slotStore) Put(_ context.Context, key string, value []byte) error {
	select {
	case s.slot(key) <- value:
	default:
	}
	return nil
}

func (s *slotStore) Get(ctx context.Context, key string) ([]byte, error) {
	select {
	case value := <-s.slot(key):
		return value, s.Put(ctx, key, value)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestWithStore(t *testing.T) {
	const size = 3
	var (
		good, bad slotStore
		ranks     sync.WaitGroup
	)
	loopback := ucp.WithSetting("NET_DEVICES", "lo")
	for rank := range size {
		ranks.Go(func() {
			tls := ucp.WithSetting("TLS", []string{"all", "pigeon", "all"}[rank])
			_, err := comm.Init(t.Context(), comm.WithStore(&bad, rank, size), loopback, tls)
			assert.ErrorContains(t, err, "pigeon")

			c, err := comm.Init(t.Context(), comm.WithStore(&good, rank, size), loopback)
			if !assert.NoError(t, err) {
				return
			}
			sum := []int64{0}
			assert.NoError(t, comm.Allreduce(t.Context(), c, sum, []int64{1 << c.Rank()}, reduce.Sum))
			assert.Equal(t, []int64{1<<size - 1}, sum)
			assert.NoError(t, c.Close(t.Context()))
		})
	}
	ranks.Wait()
}
