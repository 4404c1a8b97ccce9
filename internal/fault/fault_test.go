package fault

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oriel-hpc/oriel/ucs/status"
)

func TestInNamesTheOperation(t *testing.T) {
	assert.NoError(t, In("put", nil))
	assert.Equal(t, &status.Error{Op: "put", Rank: -1, Err: context.Canceled}, In("put", context.Canceled))

	// One failure is handed to many callers, so it must not be changed.
	shared := &status.Error{Op: "connect", Rank: 3, Transport: "tcp", Err: status.ErrPeerFailed}
	assert.EqualError(t, In("get", shared), "get: rank 3 over tcp: peer failed")
	assert.Equal(t, "connect", shared.Op)

	wrapped := In("fence", fmt.Errorf("round 2: %w", shared))
	assert.EqualError(t, wrapped, "fence: round 2: connect: rank 3 over tcp: peer failed")
	assert.ErrorIs(t, wrapped, status.ErrPeerFailed)
}

func TestKindsAndWords(t *testing.T) {
	for _, c := range []struct {
		err, kind error
		text      string
	}{
		{Rank(2, "killed by signal %d", 9), status.ErrPeerFailed, "rank 2: peer failed: killed by signal 9"},
		{Invalid("size %d", -1), status.ErrInvalid, "invalid: size -1"},
		{BadRank(4, 4), status.ErrOutOfRange, "out of range: rank 4, and the ranks are 0 to 3"},
		{Range(6, 3, 8, "bytes"), status.ErrOutOfRange, "out of range: 3 bytes at offset 6, and the target has 8"},
	} {
		assert.ErrorIs(t, c.err, c.kind)
		assert.EqualError(t, c.err, c.text)
	}
}

func TestRangeAgreesWithExactArithmetic(t *testing.T) {
	edges := []int{0, 1, 7, 8, 9, math.MaxInt - 1, math.MaxInt}
	signed := append([]int{math.MinInt, -1}, edges...)
	for _, size := range edges {
		for _, offset := range signed {
			for _, n := range signed {
				end := new(big.Int).Add(big.NewInt(int64(offset)), big.NewInt(int64(n)))
				inside := offset >= 0 && n >= 0 && end.Cmp(big.NewInt(int64(size))) <= 0
				assert.Equal(t, inside, Range(offset, n, size, "bytes") == nil, "%d at %d of %d", n, offset, size)
			}
		}
	}
}
