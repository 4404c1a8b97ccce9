package info

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucp"
)

func TestPartnersAreMutual(t *testing.T) {
	for size := 2; size < 2*maxComplete; size++ {
		for rank := range size {
			list := partners(rank, size)
			require.NotContains(t, list, rank)
			require.True(t, size <= maxComplete && len(list) == size-1 || size > maxComplete && len(list) <= 4)
			for _, peer := range list {
				require.True(t, slices.Contains(partners(peer, size), rank))
			}
		}
	}
}

func TestAFailedDialIsTheReasonWhicheverEndMadeIt(t *testing.T) {
	c, err := ucp.NewContext(ucp.WithSetting("TLS", "shm,tcp"), ucp.WithSetting("NET_DEVICES", "lo"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Close(t.Context())) }()
	dialer, err := c.NewWorker()
	require.NoError(t, err)
	target, err := c.NewWorker()
	require.NoError(t, err)
	address, err := wire.ParseAddress(target.Address())
	require.NoError(t, err)
	address.Routes[address.Route("shm")].Address[0]++ // nothing listens there, as for a peer on another host
	e, err := dialer.Connect(t.Context(), address.Encode())
	require.NoError(t, err)

	job := combine([]view{
		{Reaches: map[int]route{1: {Transport: e.Transport()}}},
		{Reaches: map[int]route{0: {e.Transport(), reasons((*engine.Endpoint)(e).PassedOver())}}},
	})
	assert.Regexp(t, `1 pair over tcp\n.*0:1\n  not shm +did not connect: peer is on another host`, (&Report{Job: job}).Text(false))
}

func TestALargeJobIsShownBriefly(t *testing.T) {
	views := make([]view, 1000)
	for rank := range views {
		views[rank] = view{fmt.Sprint("node", rank/2), map[string]string{"shm": fmt.Sprint("cause ", rank)}, map[int]route{}}
		for _, peer := range partners(rank, len(views)) {
			views[rank].Reaches[peer] = route{Transport: "tcp"}
		}
	}
	text := (&Report{Job: combine(views)}).Text(false)
	assert.Contains(t, text, "Job of 1000 ranks on 500 hosts")
	assert.Contains(t, text, "1492 other reasons")
	assert.Less(t, strings.Count(text, "\n"), 60)
}
