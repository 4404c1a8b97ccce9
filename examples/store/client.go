package main

import (
	"context"
	"fmt"
	"math"
	"os"

	"github.com/oriel-hpc/oriel/worker"
)

// get copies the named files from the server to standard output.
func get(ctx context.Context, w *worker.Worker, address string, names []string) error {
	server, err := w.Dial(ctx, address)
	if err != nil {
		return err
	}
	key := make([]byte, 64)
	info, err := server.RecvTag(ctx, keyTag, math.MaxUint64, key)
	if err != nil {
		return err
	}
	region, err := server.Unpack(ctx, key[:info.Length])
	if err != nil {
		return err
	}
	for _, name := range names {
		data, err := lookup(ctx, region, name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if _, err := os.Stdout.Write(data); err != nil {
			return err
		}
	}
	return nil
}
