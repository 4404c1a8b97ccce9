package threadmode_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oriel-hpc/oriel/ucs/status"
	"github.com/oriel-hpc/oriel/ucs/threadmode"
)

func TestParseLevel(t *testing.T) {
	for want, spellings := range map[threadmode.Level][]string{
		threadmode.LevelSingle:     {"MPI_THREAD_SINGLE", " Single\r\n"},
		threadmode.LevelFunneled:   {"mpi_thread_funneled", "funnelled"},
		threadmode.LevelSerialized: {"LevelSerialized", "thread-serialised"},
		threadmode.LevelMultiple:   {"MULTI", "MPI_THREAD_MULTIPLE", "UCS_THREAD_MODE_MULTI"},
	} {
		for _, s := range append(spellings, want.String()) {
			got, err := threadmode.ParseLevel(s)
			assert.NoError(t, err)
			assert.Equal(t, want, got, s)
		}
	}
	for _, s := range []string{"", "3", "many", "MPI_THREAD_", "single,multiple"} {
		_, err := threadmode.ParseLevel(s)
		assert.ErrorIs(t, err, status.ErrInvalid, s)
		assert.ErrorContains(t, err, "single, funneled, serialized or multiple")
	}
}

func ExampleLevel_Mode() {
	for level := range threadmode.LevelMultiple + 1 {
		fmt.Println(level, "gives", level.Mode())
	}
	// Output:
	// Level(0) gives Mode(0)
	// single gives single
	// funneled gives serialized
	// serialized gives serialized
	// multiple gives multi
}
