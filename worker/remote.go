package worker

import (
	"context"

	"github.com/oriel-hpc/oriel/internal/engine"
	"github.com/oriel-hpc/oriel/internal/wire"
)

// A RemoteRegion is a handle on a peer's region.
type RemoteRegion engine.Remote

// Unpack opens the region whose key the peer gave.
func (e *Endpoint) Unpack(ctx context.Context, key []byte) (*RemoteRegion, error) {
	var r *engine.Remote
	err := e.call(ctx, "unpack", func() error {
		k, err := wire.ParseKey(key)
		if err != nil {
			return err
		}
		r = e.inner().Open(k, engine.Part{})
		if err = r.Ready(ctx); err != nil {
			r.Close()
			r = nil
		}
		return err
	})
	return (*RemoteRegion)(r), err
}

func (r *RemoteRegion) inner() *engine.Remote { return (*engine.Remote)(r) }

func (r *RemoteRegion) do(ctx context.Context, op string, a engine.Access, dst, src []byte) error {
	return call(ctx, r.inner().Endpoint().Worker(), op, func() error { return r.inner().Do(ctx, a, dst, src) })
}

// Put writes src at offset, and returns when src may be reused.
// [Endpoint.Flush] makes the write visible.
func (r *RemoteRegion) Put(ctx context.Context, offset int, src []byte) error {
	return r.do(ctx, "put", engine.Access{Type: wire.Put, Offset: offset}, nil, src)
}

// Get reads len(dst) bytes at offset.
func (r *RemoteRegion) Get(ctx context.Context, offset int, dst []byte) error {
	return r.do(ctx, "get", engine.Access{Type: wire.Get, Offset: offset}, dst, nil)
}
