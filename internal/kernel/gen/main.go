// Gen writes the AVX2 assembly of package kernel; go generate runs it there. It
// is a module of its own so that the library does not depend on avo.
package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	vectorSize = 32
	unroll     = 4
	blockSize  = unroll * vectorSize
)

func main() {
	build.ConstraintExpr("amd64")
	for _, k := range kernels {
		emitKernel(k.name, k.setup)
	}
	emitBlocks("streamBlocks", true)
	emitBlocks("prefetchBlocks", false)
	emitString()
	build.Generate()
}

func emitKernel(name string, prepare setup) {
	build.TEXT(name, build.NOSPLIT, "func(dst, a, b *byte, n int)")
	build.Pragma("noescape")
	dst, a, b, n := param("dst"), param("a"), param("b"), param("n")
	combine := prepare()

	step := func(vectors int) {
		// Every load comes before the first store, so that a store cannot stall
		// a load whose address differs by a multiple of the page size.
		results := make([]reg.VecVirtual, vectors)
		for i := range results {
			results[i] = load(a, i)
			combine(results[i], load(b, i))
		}
		for i, result := range results {
			build.VMOVDQU(result, at(dst, i))
		}
	}
	loop("blocks", n, blockSize, func() { step(unroll) }, dst, a, b)
	loop("vectors", n, vectorSize, func() { step(1) }, dst, a, b)
	build.VZEROUPPER()
	build.RET()
}

// emitBlocks emits a copy of memory that is not in the cache, which writes past it if streaming.
func emitBlocks(name string, streaming bool) {
	const lineSize, ahead = 64, 2048
	build.TEXT(name, build.NOSPLIT, "func(dst, src *byte, n int)")
	build.Pragma("noescape")
	dst, src, n := param("dst"), param("src"), param("n")
	loop("blocks", n, blockSize, func() {
		// The hardware prefetcher stops at each page's end. A prefetch past the
		// buffer's end cannot fault.
		for line := 0; line < blockSize; line += lineSize {
			if build.PREFETCHT1(operand.Mem{Base: src, Disp: ahead + line}); !streaming {
				build.PREFETCHT1(operand.Mem{Base: dst, Disp: ahead + line})
			}
		}
		for i := range unroll {
			if streaming {
				build.VMOVNTDQ(load(src, i), at(dst, i))
			} else {
				build.VMOVDQU(load(src, i), at(dst, i))
			}
		}
	}, dst, src)
	if streaming {
		build.Comment("Streaming stores are weakly ordered: finish them before any later store.")
		build.SFENCE()
	}
	build.VZEROUPPER()
	build.RET()
}

// emitString emits the processor's own copy, which writes whole lines without reading them first.
func emitString() {
	build.TEXT("moveString", build.NOSPLIT, "func(dst, src *byte, n int)")
	build.Pragma("noescape")
	build.Load(build.Param("dst"), reg.RDI)
	build.Load(build.Param("src"), reg.RSI)
	build.Load(build.Param("n"), reg.RCX)
	build.Instruction(&ir.Instruction{Opcode: "REP"})
	build.Instruction(&ir.Instruction{Opcode: "MOVSB"})
	build.RET()
}

// loop repeats body while n is at least size, moving the pointers on and
// counting n down.
func loop(label string, n reg.Register, size uint32, body func(), pointers ...reg.Register) {
	done := label + "_done"
	build.CMPQ(n, operand.U32(size))
	build.JB(operand.LabelRef(done))
	build.Label(label)
	body()
	for _, p := range pointers {
		build.ADDQ(operand.U32(size), p)
	}
	build.SUBQ(operand.U32(size), n)
	build.CMPQ(n, operand.U32(size))
	build.JAE(operand.LabelRef(label))
	build.Label(done)
}

func param(name string) reg.Register { return build.Load(build.Param(name), build.GP64()) }

// at is the i'th vector from base.
func at(base reg.Register, i int) operand.Mem {
	return operand.Mem{Base: base, Disp: i * vectorSize}
}

func load(base reg.Register, i int) reg.VecVirtual {
	v := build.YMM()
	build.VMOVDQU(at(base, i), v)
	return v
}
