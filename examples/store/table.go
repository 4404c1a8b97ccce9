package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/oriel-hpc/oriel/worker"
)

// The region holds a count, that many entries in the order of Name, and the
// contents of the files. Numbers are little-endian.
type entry struct {
	Name, Contents [sha256.Size]byte // digests
	Offset, Length uint64
}

const (
	countSize = 8
	entrySize = 2*sha256.Size + 16
	maxBytes  = 1 << 30 // of all files together
)

func digestName(name string) [sha256.Size]byte { return sha256.Sum256([]byte(filepath.Clean(name))) }

// load makes the region, at the server.
func load(w *worker.Worker, names []string) (*worker.Region, error) {
	var entries []entry
	var contents []byte
	start := countSize + len(names)*entrySize
	for _, name := range names {
		info, err := os.Stat(name)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() || info.Size() > int64(maxBytes-len(contents)) {
			return nil, fmt.Errorf("%s: want regular files, of at most %d MiB together", name, maxBytes>>20)
		}
		data, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{digestName(name), sha256.Sum256(data), uint64(start + len(contents)), uint64(len(data))})
		contents = append(contents, data...)
	}
	slices.SortFunc(entries, func(a, b entry) int { return bytes.Compare(a.Name[:], b.Name[:]) })

	// It is read-only to peers. Those on this host map it.
	region, err := w.Allocate(start+len(contents), worker.WithReadOnly())
	if err != nil {
		return nil, err
	}
	binary.LittleEndian.PutUint64(region.Bytes(), uint64(len(entries)))
	copy(region.Bytes()[start:], contents)
	_, err = binary.Encode(region.Bytes()[countSize:], binary.LittleEndian, entries)
	return region, err
}

var errDamaged = errors.New("the server's copy is damaged")

// lookup finds a file by binary search, at a client, with one get for each probe.
func lookup(ctx context.Context, region *worker.RemoteRegion, name string) ([]byte, error) {
	buf, want := make([]byte, entrySize), digestName(name)
	if err := region.Get(ctx, 0, buf[:countSize]); err != nil {
		return nil, err
	}
	for low, high := 0, int(binary.LittleEndian.Uint64(buf)); low < high; {
		var e entry
		middle := low + (high-low)/2
		if err := region.Get(ctx, countSize+middle*entrySize, buf); err != nil {
			return nil, err
		}
		if _, err := binary.Decode(buf, binary.LittleEndian, &e); err != nil {
			return nil, err
		}
		switch bytes.Compare(e.Name[:], want[:]) {
		case -1:
			low = middle + 1
		case +1:
			high = middle
		default:
			return e.read(ctx, region)
		}
	}
	return nil, errors.New("the server has no such file")
}

func (e *entry) read(ctx context.Context, region *worker.RemoteRegion) ([]byte, error) {
	if e.Length > uint64(region.Len()) {
		return nil, errDamaged
	}
	data := make([]byte, e.Length)
	if err := region.Get(ctx, int(e.Offset), data); err != nil {
		return nil, err
	}
	if sha256.Sum256(data) != e.Contents {
		return nil, errDamaged
	}
	return data, nil
}
