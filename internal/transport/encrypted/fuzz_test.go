package encrypted

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzReadRecord requires that a record is exactly what was taken from the socket.
func FuzzReadRecord(f *testing.F) {
	for _, seed := range []string{"\x16\x03\x03\x00\x02hi and more", "\x17\x03\x03\x00\x00", "\x16\x03\x03\xff\xffshort", "\x16"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		socket := bytes.NewReader(b)
		record, err := readRecord(socket)
		if err != nil {
			require.Zero(t, socket.Len(), "only the end of the input is an error")
			return
		}
		require.Equal(t, b[:len(b)-socket.Len()], record)
		require.Len(t, record, 5+int(b[3])<<8+int(b[4]))
	})
}
