//go:build !linux

package main

import (
	"fmt"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func confine([]int) error { return fmt.Errorf("%w: -c needs Linux", status.ErrUnavailable) }
