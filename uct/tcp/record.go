package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/oriel-hpc/oriel/ucs/status"
)

const (
	recordSize = 4

	// maxPiece is the most bytes that one record stands for. Rails work at once
	// only while their sockets' buffers each hold a piece or more.
	maxPiece = 128 << 10
)

// A record says that the next bytes of a striped stream are on a rail. Records
// travel on the first rail, and bytes on that rail follow their record.
//
// It is encoded in network order, as 8 bits of rail and 24 of length.
type record struct{ rail, length int }

func (r record) encode() (b [recordSize]byte) {
	binary.BigEndian.PutUint32(b[:], uint32(r.rail<<24|r.length))
	return b
}

func decodeRecord(b [recordSize]byte, rails int) (record, error) {
	word := binary.BigEndian.Uint32(b[:])
	r := record{rail: int(word >> 24), length: int(word & (1<<24 - 1))}
	if r.rail >= rails || r.length == 0 || r.length > maxPiece {
		return record{}, brokeProtocol(fmt.Sprintf("it announced %d bytes on link %d of %d", r.length, r.rail+1, rails))
	}
	return r, nil
}

func brokeProtocol(how string) error {
	return fmt.Errorf("%w: striping: %s", status.ErrPeerFailed, how)
}
