package trust

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestDroppedHandshakeIsTriedAgain(t *testing.T) {
	eachWay(t, func(t *testing.T, connect way) {
		for _, reset := range []bool{false, true} {
			r := &relay{drop: 2, reset: reset}
			_, err := connect(t, r, newNode(t, nil), newNode(t, nil))
			require.NoError(t, err, "reset: %v", reset)
			assert.EqualValues(t, 3, r.sockets.Load())
		}
	})
}

func TestPeerThatAlwaysHangsUpIsGivenUp(t *testing.T) {
	eachWay(t, func(t *testing.T, connect way) {
		r := &relay{drop: 100}
		_, err := connect(t, r, newNode(t, nil), newNode(t, nil))
		assert.ErrorIs(t, err, status.ErrPeerFailed)
		assert.ErrorContains(t, err, "hung up")
		assert.EqualValues(t, 6, r.sockets.Load())
	})
}

func TestWrongSecretIsNotTriedAgain(t *testing.T) {
	eachWay(t, func(t *testing.T, connect way) {
		r := new(relay)
		_, err := connect(t, r, newNode(t, nil, "SECRET", "another"), newNode(t, nil))
		assert.ErrorContains(t, err, "different secrets")
		assert.EqualValues(t, 1, r.sockets.Load())
	})
}

func TestRefusedDialIsNotTriedAgain(t *testing.T) {
	client := newNode(t, nil)
	client.tcp.refuse = true
	_, err := client.Connect(jobtest.Bounded(t), newNode(t, nil).Address())
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.EqualValues(t, 1, client.tcp.dials.Load())
}
