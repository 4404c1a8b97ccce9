package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/oriel-hpc/oriel/ucs/status"
)

// A decoder reads values in turn, and remembers if one was cut short.
type decoder struct {
	rest []byte
	bad  bool
}

// fixed reads a value of fixed size.
func fixed[T any](d *decoder, v *T) {
	n, err := binary.Decode(d.rest, binary.LittleEndian, v)
	d.rest, d.bad = d.rest[n:], d.bad || err != nil
}

func appendFixed[T any](b []byte, v T) []byte {
	b, _ = binary.Append(b, binary.LittleEndian, v) // fails only for a type of no fixed size
	return b
}

// field reads bytes that follow their count.
func (d *decoder) field() []byte {
	var n uint16
	if fixed(d, &n); d.bad || int(n) > len(d.rest) {
		d.bad = true
		return nil
	}
	field := d.rest[:n:n]
	d.rest = d.rest[n:]
	return field
}

func appendField(b, field []byte) []byte {
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(field))), field...)
}

func (d *decoder) end(what string) error {
	if d.bad || len(d.rest) > 0 {
		return fmt.Errorf("%w: not a %s", status.ErrInvalid, what)
	}
	return nil
}
