package engine

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/control"
	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestOneLockWaiterTooMany(t *testing.T) {
	r := &Region{control: control.At(make([]byte, control.Size(2)), 2)}
	require.True(t, r.control.TryLock(true, 0))
	r.waiting = make([]lockRequest, maxLockWaiters-1, maxLockWaiters)
	require.NoError(t, r.lock(lockRequest{member: 1}, false))
	require.ErrorIs(t, r.lock(lockRequest{member: 1}, false), status.ErrLimit)
	require.Len(t, r.waiting, maxLockWaiters)
}
