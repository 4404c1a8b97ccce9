//go:build !race

// The race detector makes sync.Pool drop what it is given.

package stream_test

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSteadyStateAllocatesNothing(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		a, b := l.pipe(t)
		for _, size := range []int{8, 100_000} {
			buf := make([]byte, size)
			assert.Zero(t, testing.AllocsPerRun(100, func() {
				deadlineErr := a.SetDeadline(time.Now().Add(time.Minute))
				_, writeErr := a.Write(buf)
				_, firstErr := b.Read(buf[:1])
				_, restErr := io.ReadFull(b, buf[1:])
				require.NoError(t, errors.Join(deadlineErr, writeErr, firstErr, restErr))
			}), "%d bytes", size)
		}
	})
}
