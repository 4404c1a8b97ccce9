package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A PortRange includes both its ends. The zero range leaves the choice to the kernel.
type PortRange struct{ First, Last uint16 }

const anyPort = "any"

// String returns the range in the syntax of a setting.
func (r PortRange) String() string {
	switch r.Last {
	case 0:
		return anyPort
	case r.First:
		return fmt.Sprint(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func parsePorts(text string) (PortRange, error) {
	if strings.EqualFold(text, anyPort) || text == "0" {
		return PortRange{}, nil
	}
	low, high, isRange := strings.Cut(text, "-")
	if !isRange {
		high = low
	}
	var ends [2]uint16
	for i, end := range []string{low, high} {
		port, err := strconv.ParseUint(strings.TrimSpace(end), 10, 16)
		if err != nil || port == 0 {
			return PortRange{}, fmt.Errorf("%.40q is not a port", end)
		}
		ends[i] = uint16(port)
	}
	if ends[0] > ends[1] {
		return PortRange{}, errors.New("the lower port goes first")
	}
	return PortRange{ends[0], ends[1]}, nil
}
