package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucp/comm"
)

func TestRing(t *testing.T) {
	require.NoError(t, comm.RunLocal(t.Context(), 3, ring, ucp.WithSetting("NET_DEVICES", "lo")))
}
