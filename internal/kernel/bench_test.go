package kernel

import (
	"bytes"
	"fmt"
	"testing"
)

func BenchmarkApply(b *testing.B) {
	for _, c := range []struct {
		op Op
		k  Kind
	}{{Sum, Int64}, {Sum, Float64}, {Min, Float32}, {Max, Uint64}, {Xor, Uint8}} {
		for _, size := range []int{8, 8 << 10, 16 << 20} {
			run := func(name string, apply func(op Op, k Kind, dst, src []byte)) {
				b.Run(fmt.Sprintf("%v/%v/%d/%s", c.op, c.k, size, name), func(b *testing.B) {
					dst, src := filled(size), filled(size)
					b.SetBytes(int64(size))
					for b.Loop() {
						apply(c.op, c.k, dst, src)
					}
				})
			}
			run("chosen", Apply)
			run("portable", func(op Op, k Kind, dst, src []byte) { portable(op, k, newOperands(dst, dst, src)) })
		}
	}
}

func BenchmarkCopy(b *testing.B) {
	for _, size := range []int{8, 64 << 10, 16 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) { benchmarkCopy(b, size) })
	}
}

func benchmarkCopy(b *testing.B, size int) {
	dst, src := filled(size), filled(size)
	b.SetBytes(int64(size))
	for b.Loop() {
		Copy(dst, src)
	}
}

func BenchmarkPointerFree(b *testing.B) {
	b.Run("number", func(b *testing.B) {
		for b.Loop() {
			_ = PointerFree[float64]()
		}
	})
	b.Run("struct", func(b *testing.B) {
		for b.Loop() {
			_ = PointerFree[struct{ X, Y float64 }]()
		}
	})
}

// filled returns memory whose pages exist, and which holds normal floats.
func filled(size int) []byte { return bytes.Repeat([]byte{0x3F}, size) }
