package config

import (
	"errors"
	"strconv"
)

// MaxTCPRails is the highest TCP_RAILS.
const MaxTCPRails = 8

func parseRails(text string) (int, error) {
	n, err := strconv.Atoi(text)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errors.New("not a whole number")
	case n < 1:
		return 0, errTooSmall
	case n > MaxTCPRails:
		return 0, errTooLarge
	}
	return n, nil
}
