// Package collective tests typed messages and collectives, the same way on
// every transport.
package collective

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oriel-hpc/oriel/tests/internal/jobtest"
	"github.com/oriel-hpc/oriel/ucp/comm"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

// mixed suits a test of logic that is the same on every transport.
var mixed = jobtest.Options{Transports: []jobtest.Transport{jobtest.Mix}}

func next(c *comm.Comm) int     { return (c.Rank() + 1) % c.Size() }
func previous(c *comm.Comm) int { return (c.Rank() + c.Size() - 1) % c.Size() }

// pattern returns n numbers that depend on the seed. None is zero, and no two are equal.
func pattern(seed, n int) []int64 {
	s := make([]int64, n)
	for i := range s {
		x := uint64(seed<<32+i+1) * 0x9e3779b97f4a7c15
		s[i] = int64(x ^ x>>29)
	}
	return s
}

// sumOf adds up the patterns for some seeds.
func sumOf(seeds []int, n int) []int64 {
	sum := make([]int64, n)
	for _, seed := range seeds {
		add(sum, pattern(seed, n))
	}
	return sum
}

func add(dst, src []int64) {
	for i, v := range src {
		dst[i] += v
	}
}

// sequence returns n numbers, counting from first.
func sequence(first, n int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = first + i
	}
	return s
}

// same is require.Equal for long slices: it is quick, and shows one element.
func same[E comparable](t *jobtest.T, want, got []E, what string) {
	if slices.Equal(want, got) {
		return
	}
	require.Equal(t, len(want), len(got), "%s: the length", what)
	for i := range want {
		if want[i] != got[i] {
			require.Equal(t, want[i], got[i], "%s: element %d of %d", what, i, len(want))
		}
	}
}
