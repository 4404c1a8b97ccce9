package wire

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func FuzzReadNote(f *testing.F) {
	f.Add([]byte{}, uint16(0))
	f.Add([]byte{4, 0, 0}, uint16(0))
	f.Add([]byte("\x01\x02\x00hi, and more"), uint16(2))
	f.Add([]byte("\x01\x03\x00hi"), uint16(3))
	f.Add([]byte{1, 0xff, 0xff}, uint16(4096))
	f.Add(append([]byte{3, 1, 1}, make([]byte, 257)...), uint16(4096))
	f.Fuzz(func(t *testing.T, b []byte, limit uint16) {
		r := bytes.NewReader(b)
		kind, body, err := ReadNote(r, int(limit))
		switch {
		case len(b) >= 3 && int(b[1])+256*int(b[2]) > int(limit):
			require.ErrorIs(t, err, status.ErrLimit)
		case len(b) < 3 || int(b[1])+256*int(b[2]) > len(b)-3:
			require.Contains(t, []error{io.EOF, io.ErrUnexpectedEOF}, err)
		default:
			require.NoError(t, err)
			var again bytes.Buffer
			require.NoError(t, WriteNote(&again, kind, body))
			require.Equal(t, b[:len(b)-r.Len()], again.Bytes(), "it reads one note and no further")
		}
	})
}
