package kernel

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
)

// The model works on one element at a time, decoded from bytes and widened to
// 64 bits. It shares no code with the kernels.

func model(op Op, k Kind, a, b []byte) []byte {
	out := make([]byte, len(a))
	for i, size := 0, k.Size(); i < len(a); i += size {
		modelElement(op, k, out[i:i+size], a[i:i+size], b[i:i+size])
	}
	return out
}

func modelElement(op Op, k Kind, out, a, b []byte) {
	switch {
	case k == Bool:
		store(out, modelInteger(op, false, bit(a[0] != 0), bit(b[0] != 0)))
	case op == Replace:
		copy(out, b)
	case op == NoOp:
		copy(out, a)
	case k >= Complex64:
		half := len(a) / 2
		x := complex(loadFloat(a[:half]), loadFloat(a[half:]))
		y := complex(loadFloat(b[:half]), loadFloat(b[half:]))
		z := x + y
		if op == Prod {
			z = x * y
		}
		storeFloat(out[:half], real(z))
		storeFloat(out[half:], imag(z))
	case k >= Float32:
		x, y := loadFloat(a), loadFloat(b)
		z := [...]float64{Sum: x + y, Prod: x * y, Min: min(x, y), Max: max(x, y)}[op]
		storeFloat(out, z)
		if math.IsNaN(z) {
			store(out, math.MaxUint64)
		}
	default:
		// Shifting both up puts their sign bits where int64 has its own.
		up := 64 - 8*len(a)
		x, y := load(a), load(b)
		less := x < y
		if k <= Int64 {
			less = int64(x<<up) < int64(y<<up)
		}
		store(out, modelInteger(op, less, x, y))
	}
}

func modelInteger(op Op, less bool, x, y uint64) uint64 {
	lo, hi := y, x
	if less {
		lo, hi = x, y
	}
	return [...]uint64{
		Sum: x + y, Prod: x * y, Min: lo, Max: hi, And: x & y, Or: x | y, Xor: x ^ y,
		LogicalAnd: bit(x != 0 && y != 0),
		LogicalOr:  bit(x != 0 || y != 0),
		LogicalXor: bit((x != 0) != (y != 0)),
		Replace:    y, NoOp: x,
	}[op]
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func load(b []byte) uint64 {
	var word [8]byte
	copy(word[:], b)
	return binary.LittleEndian.Uint64(word[:])
}

func store(b []byte, x uint64) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], x)
	copy(b, word[:])
}

func loadFloat(b []byte) float64 {
	if len(b) == 4 {
		return float64(math.Float32frombits(uint32(load(b))))
	}
	return math.Float64frombits(load(b))
}

func storeFloat(b []byte, x float64) {
	if len(b) == 4 {
		store(b, uint64(math.Float32bits(float32(x))))
	} else {
		store(b, math.Float64bits(x))
	}
}

// partSize is the bytes in an element, or in one part of a complex one.
func partSize(k Kind) int {
	if k >= Complex64 {
		return k.Size() / 2
	}
	return k.Size()
}

// settle gives every NaN in a sum or product the model's bits, since which
// operand's payload survives is up to the compiler and the processor.
func settle(op Op, k Kind, b []byte) []byte {
	if k >= Float32 && op <= Prod {
		for i, size := 0, partSize(k); i < len(b); i += size {
			if math.IsNaN(loadFloat(b[i : i+size])) {
				store(b[i:i+size], math.MaxUint64)
			}
		}
	}
	return b
}

// edges returns the bit patterns of k at which kernels tend to go wrong.
func edges(k Kind) []uint64 {
	sign := uint64(1) << (8*partSize(k) - 1)
	patterns := []uint64{0, 1, 2, sign - 1, sign, sign + 1, sign >> 1, math.MaxUint64}
	if k >= Float32 {
		inf := math.Float64bits(math.Inf(1))
		if partSize(k) == 4 {
			inf = uint64(math.Float32bits(float32(math.Inf(1))))
		}
		patterns = append(patterns, inf, sign|inf, inf-1, inf+1, sign|inf+1)
	}
	return patterns
}

// sample returns n elements, some random and some edge cases. Complex parts are
// small integers, whose products are exact with or without a fused multiply-add.
func sample(r *rand.Rand, k Kind, n int) []byte {
	b, patterns := make([]byte, n*k.Size()), edges(k)
	for i, size := 0, partSize(k); i < len(b); i += size {
		switch part := b[i : i+size]; {
		case k >= Complex64:
			storeFloat(part, float64(r.IntN(2001)-1000))
		case r.IntN(3) == 0:
			store(part, patterns[r.IntN(len(patterns))])
		default:
			store(part, r.Uint64())
		}
	}
	return b
}
