// Store serves files from a read-only region to clients that come and go, with no
// launcher. A client searches the region and reads it by itself: once the server
// has handed over the region's key, its program takes no part. Clients check what
// they read against a SHA-256 digest.
//
// Both sides need the same secret. The server runs until it is interrupted.
//
//	export ORIEL_SECRET=$(head -c 32 /dev/urandom | base64)
//	go build -o bin/store ./examples/store
//	bin/store serve -listen 127.0.0.1:7400 README.md LICENSE &
//	bin/store get -server 127.0.0.1:7400 LICENSE
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/worker"
)

const (
	defaultAddress = "127.0.0.1:7400"
	keyTag         = 1 // of the one message, which gives a client the region's key

	usage = `usage:
	store serve [-listen HOST:PORT] FILE...
	store get [-server HOST:PORT] FILE...`
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("store: ")
	if len(os.Args) < 2 {
		log.Fatal(usage)
	}
	var (
		flags   = flag.NewFlagSet(os.Args[1], flag.ExitOnError)
		address *string
		command func(ctx context.Context, w *worker.Worker, address string, names []string) error
	)
	switch os.Args[1] {
	case "serve":
		command, address = serve, flags.String("listen", defaultAddress, "where to listen for clients")
	case "get":
		command, address = get, flags.String("server", defaultAddress, "where the server listens")
	default:
		log.Fatal(usage)
	}
	// An empty address would listen on every network.
	if err := flags.Parse(os.Args[2:]); err != nil || flags.NArg() == 0 || *address == "" {
		log.Fatal(usage)
	}

	ctx := context.Background()
	c, err := ucp.NewContext()
	if err != nil {
		log.Fatal(err)
	}
	w, err := c.NewWorker()
	if err == nil {
		err = command(ctx, w, *address, flags.Args())
	}
	// The context closes its worker, and that its regions and endpoints.
	if err := errors.Join(err, c.Close(ctx)); err != nil {
		log.Fatal(err)
	}
}
