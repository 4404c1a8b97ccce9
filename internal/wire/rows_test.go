package wire

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestParseRows(t *testing.T) {
	h := Header{Type: Put, Flags: FlagRows | FlagListed}
	payload := append(AppendRows(nil, 2, 1, 0), 9, 0, 0, 0, 0, 0, 0, 0, 'a', 'b')
	rows, err := ParseRows(&h, payload)
	require.NoError(t, err)
	require.EqualValues(t, 9, rows.Listed(0))
	require.Equal(t, "ab", string(rows.Data))
	for n := range payload {
		_, err = ParseRows(&h, payload[:n])
		require.ErrorIs(t, err, status.ErrInvalid)
	}
	_, err = ParseRows(&Header{Type: Get, Flags: FlagRows}, AppendRows(nil, MaxInline, 2, 0))
	require.ErrorIs(t, err, status.ErrInvalid)
}

func FuzzParseRows(f *testing.F) {
	f.Add(true, false, AppendRows(nil, 8, 4, 64))
	f.Add(false, true, append(AppendRows(nil, 1, 1, 0), make([]byte, 9)...))
	f.Fuzz(func(t *testing.T, get, listed bool, payload []byte) {
		h := Header{Type: Put, Flags: FlagRows}
		if get {
			h.Type = Get
		}
		if listed {
			h.Flags |= FlagListed
		}
		rows, err := ParseRows(&h, payload)
		if err != nil {
			require.ErrorIs(t, err, status.ErrInvalid)
			return
		}
		require.LessOrEqual(t, rows.Len*rows.Count, MaxInline)
		again := AppendRows(nil, rows.Len, rows.Count, int(rows.Stride))
		require.Equal(t, payload, append(append(again, rows.List...), rows.Data...))
	})
}
