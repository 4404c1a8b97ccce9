//go:build !linux

package rdma

import (
	"fmt"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/transport"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// New returns the transport on Linux. Here it is [status.ErrUnavailable].
func New(*config.Settings) (transport.Transport, error) {
	return nil, fmt.Errorf("%w: RDMA needs Linux", status.ErrUnavailable)
}
