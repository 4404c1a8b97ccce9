package kernel

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func eachPair(t *testing.T, test func(t *testing.T, op Op, k Kind, r *rand.Rand)) {
	for op := Sum; op <= NoOp; op++ {
		for k := Bool; k <= Complex128; k++ {
			if Suits(op, k) {
				t.Run(op.String()+"/"+k.String(), func(t *testing.T) {
					test(t, op, k, rand.New(rand.NewPCG(uint64(op), uint64(k))))
				})
			}
		}
	}
}

// guarded is a buffer at a chosen alignment, between bytes that must not change.
type guarded struct{ before, data, after []byte }

var guard = bytes.Repeat([]byte{0xA5}, 4*vectorSize)

func place(data []byte, misalign int) guarded {
	whole := bytes.Repeat(guard[:1], len(data)+2*len(guard)+vectorSize)
	start := len(guard) + int((uintptr(misalign)-address(whole))%vectorSize)
	end := start + copy(whole[start:], data)
	return guarded{whole[start-len(guard) : start], whole[start:end], whole[end : end+len(guard)]}
}

func (g guarded) intact() bool { return bytes.Equal(g.before, guard) && bytes.Equal(g.after, guard) }

// checkCombine holds the portable code, and each way to call the chosen
// kernels, against the model.
func checkCombine(t *testing.T, op Op, k Kind, a, b []byte, misalign int) {
	want := settle(op, k, model(op, k, a, b))
	check := func(how string, dst guarded, want []byte) {
		if !bytes.Equal(want, settle(op, k, dst.data)) || !dst.intact() {
			require.Equal(t, guarded{guard, want, guard}, dst, "%s of %d bytes at +%d", how, len(a), misalign)
		}
	}
	junk := bytes.Repeat([]byte{0x5A}, len(a))
	x, y := place(a, 3*misalign), place(b, 7*misalign)

	dst := place(junk, misalign)
	portable(op, k, newOperands(dst.data, x.data, y.data))
	check("portable", dst, want)

	dst = place(junk, misalign)
	Combine(op, k, dst.data, x.data, y.data)
	check("Combine", dst, want)

	dst = place(b, misalign)
	Combine(op, k, dst.data, x.data, dst.data)
	check("Combine into b", dst, want)

	if op == NoOp {
		want = a // untouched, even where it holds invalid bools
	}
	dst = place(a, misalign)
	Apply(op, k, dst.data, y.data)
	check("Apply", dst, want)

	require.True(t, bytes.Equal(a, x.data) && bytes.Equal(b, y.data), "a source changed")
}

func TestEveryLength(t *testing.T) {
	eachPair(t, func(t *testing.T, op Op, k Kind, r *rand.Rand) {
		most := 9 * vectorSize / k.Size()
		a, b := sample(r, k, most), sample(r, k, most)
		for n := 0; n <= len(a); n += k.Size() {
			checkCombine(t, op, k, a[:n], b[:n], r.IntN(vectorSize))
		}
	})
}

func TestEveryAlignment(t *testing.T) {
	eachPair(t, func(t *testing.T, op Op, k Kind, r *rand.Rand) {
		for _, n := range []int{1, 6*vectorSize/k.Size() - 1} {
			a, b := sample(r, k, n), sample(r, k, n)
			for misalign := range vectorSize {
				checkCombine(t, op, k, a, b, misalign)
			}
		}
	})
}

func TestEveryPairOfEdgeCases(t *testing.T) {
	eachPair(t, func(t *testing.T, op Op, k Kind, _ *rand.Rand) {
		if op == Prod && k >= Complex64 {
			return // overflow depends on where the compiler fuses a multiply-add
		}
		part := make([]byte, partSize(k))
		fill := func(pattern uint64) []byte {
			store(part, pattern)
			return bytes.Repeat(part, 5*vectorSize/len(part))
		}
		for _, x := range edges(k) {
			for _, y := range edges(k) {
				a, b := fill(x), fill(y)
				checkCombine(t, op, k, a, b, 0)
				word := max(8, k.Size())
				checkCombine(t, op, k, a[:word], b[:word], 0)
			}
		}
	})
}

func TestSeveralPieces(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	const n = 2*combinePiece/8 + 5
	a, b := sample(r, Int64, n), sample(r, Int64, n)
	for _, op := range []Op{Sum, Prod, Replace, NoOp} {
		checkCombine(t, op, Int64, a, b, 1)
	}
}

func TestApplyOverlapping(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	const room = 2400
	for _, op := range []Op{Sum, Prod, Replace} {
		for _, n := range []int{8, 24, 200, 5000} {
			for _, shift := range []int{-room, -40, -8, -1, 0, 1, 8, 40, room} {
				buf := sample(r, Uint8, n+2*room)
				dst, src := buf[room+shift:][:n], buf[room:][:n]
				want := slices.Clone(buf)
				copy(want[room+shift:], model(op, Int64, dst, src))
				Apply(op, Int64, dst, src)
				require.Equal(t, want, buf, "%v of %d bytes, shifted by %d", op, n, shift)
			}
		}
	}
}

func TestBuffersStayOnTheStack(t *testing.T) {
	require.Zero(t, testing.AllocsPerRun(10, func() {
		var a, b, c [100]float64
		Apply(Sum, KindOf[float64](), Bytes(a[:]), Bytes(b[:]))
		Apply(Sum, Float64, Bytes(a[1:]), Bytes(a[:99]))
		Combine(Max, Float64, Bytes(c[:]), Bytes(a[:]), Bytes(b[:]))
		Copy(Bytes(a[:]), Bytes(c[:]))
	}))
}
