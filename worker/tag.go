package worker

import (
	"context"

	"github.com/oriel-hpc/oriel/internal/engine"
)

// TagInfo describes a tagged message.
type TagInfo struct {
	Tag    uint64
	Length int // of the whole message, even if it was truncated
	From   *Endpoint
}

func tagInfo(info engine.Info) TagInfo { return TagInfo{info.Tag, info.Length, (*Endpoint)(info.From)} }

func (e *Endpoint) envelope(tag uint64) engine.Envelope {
	return engine.Envelope{To: e.inner(), Channel: e.inner().Worker().User().ID(), Tag: tag}
}

// SendTag returns when data may be reused, which for a large message is not
// before a receive has taken it. Messages to one peer are matched in order.
func (e *Endpoint) SendTag(ctx context.Context, tag uint64, data []byte) error {
	return e.call(ctx, "send", func() error { return e.inner().Worker().User().Send(ctx, e.envelope(tag), data) })
}

// RecvTag takes the first message with got&mask == tag&mask. It never sees
// comm's or rma's traffic. A message larger than buf fills it, and the error is
// status.ErrTruncated. If ctx ends first, no message has been consumed.
func (w *Worker) RecvTag(ctx context.Context, tag, mask uint64, buf []byte) (TagInfo, error) {
	return recvTag(ctx, w.inner(), nil, tag, mask, buf)
}

// RecvTag receives from this peer alone, and so can fail with status.ErrPeerFailed.
func (e *Endpoint) RecvTag(ctx context.Context, tag, mask uint64, buf []byte) (TagInfo, error) {
	return recvTag(ctx, e.inner().Worker(), e.inner(), tag, mask, buf)
}

func recvTag(ctx context.Context, w *engine.Worker, from *engine.Endpoint, tag, mask uint64, buf []byte) (TagInfo, error) {
	var info engine.Info
	err := call(ctx, w, "receive", func() (err error) {
		info, err = w.User().Recv(ctx, from, tag, mask, buf)
		return err
	})
	return tagInfo(info), err
}
