package ucp_test

import (
	"context"
	"fmt"
	"log"

	"github.com/oriel-hpc/oriel/ucp"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

func ExampleNewContext() {
	u, err := ucp.NewContext(
		ucp.WithThreadLevel(threadmode.LevelFunneled),
		ucp.WithSetting("TLS", "shm,tcp"),
		ucp.WithSetting("PEER_TIMEOUT", "10s"),
	)
	if err != nil {
		log.Fatal(err)
	}
	w, err := u.NewWorker()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(w.Mode())
	if err := u.Close(context.Background()); err != nil { // it closes w too
		log.Fatal(err)
	}
	// Output: serialized
}
