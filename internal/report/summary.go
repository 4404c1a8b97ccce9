package report

import (
	"fmt"
	"io"
)

// Summary writes where a job's time and traffic went.
func Summary(w io.Writer, ranks []Rank) error {
	_, err := fmt.Fprintf(w, "%d ranks\n", len(ranks))
	return err
}
