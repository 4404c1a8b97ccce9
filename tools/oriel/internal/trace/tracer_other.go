//go:build !linux

package trace

import (
	"fmt"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// A Tracer feeds a Recording from the kernel.
type Tracer struct{}

// Start returns status.ErrUnavailable.
func Start(*Recording) (*Tracer, error) {
	return nil, fmt.Errorf("%w: eBPF needs Linux", status.ErrUnavailable)
}

// Stop does nothing.
func (*Tracer) Stop() error { return nil }
