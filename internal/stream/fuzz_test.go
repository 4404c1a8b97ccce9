package stream

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/wire"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

// A scripted is a message to one end of a stream.
type scripted struct {
	Kind   uint8
	Value  uint32
	Length uint16
}

// FuzzMessages has the other end of a stream send any messages, and then close.
func FuzzMessages(f *testing.F) {
	for _, seed := range [][]scripted{
		{{uint8(kindData), 0, 5}, {uint8(kindData), 0, 0}, {uint8(kindData), 0, chunkSize}},
		{{uint8(kindData), 0, 1}, {uint8(kindData), 0, chunkSize + 1}},
		{{uint8(kindCredit), 1<<32 - 1, 0}, {uint8(kindCredit), 1, 9}, {uint8(kindAccept), 1, 0}},
		{{uint8(kindGone), 0, 0}, {uint8(kindEnd), uint32(backlogFull), 3}},
	} {
		script, err := binary.Append(nil, binary.LittleEndian, seed)
		require.NoError(f, err)
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		const most = 64
		messages := make([]scripted, min(len(script)/binary.Size(scripted{}), most))
		require.NoError(t, binary.Read(bytes.NewReader(script), binary.LittleEndian, messages))

		settings := &config.Settings{PeerTimeout: time.Hour, Log: slog.New(slog.DiscardHandler)}
		w, err := engine.NewContext(threadmode.LevelMultiple, settings, nil, nil).NewWorker(engine.WorkerOptions{Job: &engine.Job{Size: 1}})
		require.NoError(t, err)
		defer func() { require.NoError(t, w.Close(t.Context())) }()
		c := hubOf(w).newConn(w.Rank(0))
		c.start(w.NewChannel(wire.ClassStream).ID())
		defer c.Close()
		require.NoError(t, c.SetDeadline(time.Now().Add(time.Minute)))

		var (
			want []byte
			end  error
		)
		for i, m := range append(messages, scripted{Kind: uint8(kindEnd)}, scripted{Kind: uint8(kindGone)}) {
			k, data := kind(m.Kind%8), slices.Repeat([]byte{byte(i)}, int(m.Length))
			_, err := w.Streams().SendAsync(t.Context(), engine.Envelope{To: c.endpoint, Channel: c.channel.ID(), Tag: k.tag(m.Value)}, data)
			require.NoError(t, err)
			switch {
			case end != nil:
			case k == kindEnd:
				end = reason(m.Value).err()
			case k == kindData && len(data) > chunkSize:
				end = errProtocol
			case k == kindData:
				want = append(want, data...)
			}
		}
		got, err := io.ReadAll(c)
		require.True(t, bytes.Equal(want, got), "read %d bytes, and %d were sent", len(got), len(want))
		if end == io.EOF { //nolint:errorlint // only the bare io.EOF is the end of the stream
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, end.Error())
		}
		_, err = c.Write(make([]byte, window))
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}
