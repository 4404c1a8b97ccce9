package memory_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucs/memory"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestAllocate(t *testing.T) {
	for _, size := range []int{0, 5000} {
		s, err := memory.Allocate(size)
		require.NoError(t, err)
		require.Equal(t, make([]byte, size), s.Bytes())
		require.NoError(t, s.Close())
		require.Nil(t, s.Bytes())
	}
	_, err := memory.Allocate(-1)
	require.ErrorIs(t, err, status.ErrInvalid)
	_, err = memory.Allocate(1 << 50)
	require.ErrorIs(t, err, status.ErrLimit)
}
