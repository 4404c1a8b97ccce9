package tcp

import (
	"fmt"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// Striping needs epoll, so this end neither offers nor takes a second link.
const canStripe = false

var errNoStriping = fmt.Errorf("%w: striping needs Linux", status.ErrUnavailable)

type watch struct {
	rails []*conn
	shown interest
}

func newWatch() (*watch, error) { return nil, errNoStriping }

func (*watch) descriptor() int { return -1 }

func (*watch) show(interest) error { return errNoStriping }

func (*watch) close() {}
