package wire

import (
	"fmt"
	"io"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// A note is what goes over a listener's socket before it carries frames: a
// byte for its kind, two for its length, and its body.

// WriteNote sends a note whose body is shorter than 64 KiB.
func WriteNote(w io.Writer, kind byte, body []byte) error {
	_, err := w.Write(appendField([]byte{kind}, body))
	return err
}

// ReadNote reads one note and no further.
func ReadNote(r io.Reader, limit int) (kind byte, body []byte, err error) {
	var head [3]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, nil, err
	}
	n := int(head[1]) | int(head[2])<<8
	if n > limit {
		return 0, nil, fmt.Errorf("%w: a note of %d bytes, and the most is %d", status.ErrLimit, n, limit)
	}
	body = make([]byte, n)
	_, err = io.ReadFull(r, body)
	return head[0], body, err
}
