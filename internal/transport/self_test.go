package transport_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/internal/transport/transporttest"
)

func TestSelf(t *testing.T) {
	transporttest.RunStream(t, func(*testing.T) (a, b transport.Conn) {
		c := transport.Self()
		return c, c
	})
}

func TestSelfNeverSleepsOnWork(t *testing.T) {
	c := transport.Self()
	require.Equal(t, -1, c.Traits().Descriptor)
	require.False(t, c.Arm(true))
	_, err := c.Send([][]byte{{1}})
	require.NoError(t, err)
	require.False(t, c.Arm(false))
}
