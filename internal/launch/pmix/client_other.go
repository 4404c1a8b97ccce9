//go:build !linux || !cgo

package pmix

import (
	"fmt"

	"github.com/oriel-hpc/oriel/internal/launch/manager"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// Open reports why this build has no PMIx.
func Open(...string) (manager.Client, error) {
	return nil, fmt.Errorf("%w: this program was built without cgo, or not for Linux: rebuild it with CGO_ENABLED=1 and a C compiler",
		status.ErrUnavailable)
}
