package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/oriel-hpc/oriel/ucs/status"
	"github.com/oriel-hpc/oriel/worker"
)

// serve offers the named files until a signal comes.
func serve(ctx context.Context, w *worker.Worker, address string, names []string) error {
	region, err := load(w, names)
	if err != nil {
		return err
	}
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()

	l, err := w.Listen(ctx, address)
	if err != nil {
		return err
	}
	defer l.Close()
	log.Printf("serving %d bytes at %v", len(region.Bytes()), l.Addr())
	for {
		request, err := l.Next(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		// A client that is slow or dies holds up only its own goroutine.
		clients.Go(func() {
			if err := attend(ctx, request, region.Key()); err != nil && ctx.Err() == nil {
				log.Printf("lost %v: %v", request.RemoteAddr(), err)
			}
		})
	}
}

// attend gives a client the key, and waits for it to leave.
func attend(ctx context.Context, request *worker.ConnectRequest, key []byte) error {
	client, err := request.Accept(ctx)
	if err != nil {
		return err
	}
	if err := client.SendTag(ctx, keyTag, key); err != nil {
		return err
	}
	log.Printf("%v came by %s", request.RemoteAddr(), client.Transport())
	select {
	case <-client.Done():
	case <-ctx.Done():
	}
	if errors.Is(client.Err(), status.ErrClosed) {
		return nil
	}
	return client.Err()
}
