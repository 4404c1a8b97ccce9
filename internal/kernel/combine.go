package kernel

import "unsafe"

const (
	// vectorSize is the step of the vector kernels, in bytes.
	vectorSize = 32
	// combinePiece bounds the bytes combined between two preemption points.
	// The slowest loops take about a nanosecond a byte.
	combinePiece = 256 << 10
)

// Apply sets dst = dst op src. The caller has checked [Suits], and that both
// hold the same whole number of elements. If they overlap, the result is as if
// src had been read first.
func Apply(op Op, k Kind, dst, src []byte) {
	switch {
	case startsInside(dst, src):
		applyBackward(op, k, dst, src)
	case len(dst) < vectorSize:
		portable(op, k, newOperands(dst, dst, src))
	default:
		Combine(op, k, dst, dst, src)
	}
}

// Combine sets dst = a op b: Replace gives b, and NoOp gives a. The caller has
// checked [Suits], and that all three hold the same whole number of elements.
// dst may be exactly a or b, but must not otherwise overlap them.
//
// Min and Max on floats order -0 before +0 and give NaN if either operand is
// one, as Go's builtins do. That NaN has every bit set. Any non-zero byte is a
// true Bool, and only 0 and 1 are written.
func Combine(op Op, k Kind, dst, a, b []byte) {
	if len(dst) < vectorSize {
		portable(op, k, newOperands(dst, a, b))
		return
	}
	for len(dst) > 0 {
		n := min(len(dst), combinePiece)
		done := vector(op, k, newOperands(dst[:n], a, b))
		if done < n {
			portable(op, k, newOperands(dst[done:n], a[done:], b[done:]))
		}
		dst, a, b = dst[n:], a[n:], b[n:]
	}
}

// applyBackward serves a dst that starts inside src, where the kernels, which
// run forward, would read elements that they had already overwritten.
func applyBackward(op Op, k Kind, dst, src []byte) {
	var saved [2048]byte
	for end := len(dst); end > 0; end -= len(saved) {
		start := max(0, end-len(saved))
		n := copy(saved[:], src[start:end])
		Combine(op, k, dst[start:end], dst[start:end], saved[:n])
	}
}

// operands is three buffers of n bytes each. Unlike three slices, it fits in
// the registers of a call.
type operands struct {
	dst, a, b *byte
	n         int
}

// newOperands upholds the invariant of operands: it panics if a or b is short.
func newOperands(dst, a, b []byte) operands {
	n := len(dst)
	return operands{unsafe.SliceData(dst), unsafe.SliceData(a[:n]), unsafe.SliceData(b[:n]), n}
}

// elements views o as whole elements. That is sound because every bit pattern
// is a number, and amd64 and arm64 load and store numbers at any alignment.
func elements[T number](o operands) (dst, a, b []T) {
	n := uintptr(o.n) / unsafe.Sizeof(T(0))
	return unsafe.Slice((*T)(unsafe.Pointer(o.dst)), n),
		unsafe.Slice((*T)(unsafe.Pointer(o.a)), n),
		unsafe.Slice((*T)(unsafe.Pointer(o.b)), n)
}

// startsInside reports whether x starts within y, after y's first byte.
func startsInside(x, y []byte) bool {
	distance := address(x) - address(y)
	return distance < uintptr(len(y)) && distance != 0
}

// address is for comparison and alignment alone: the number never becomes a
// pointer again.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
