package kernel

// copyPiece bounds the bytes copied between two preemption points.
const copyPiece = 1 << 20

// Copy is the builtin copy, overlap included, for buffers of any size: it lets
// the scheduler and the collector in between pieces, and writes past the cache
// when the data would not fit there.
func Copy(dst, src []byte) {
	if len(src) <= copyPiece {
		copy(dst, src)
		return
	}
	copyLong(dst, src)
}

func copyLong(dst, src []byte) {
	n := min(len(dst), len(src))
	dst, src = dst[:n], src[:n]
	if startsInside(dst, src) {
		for end := n; end > 0; end -= copyPiece {
			start := max(0, end-copyPiece)
			move(dst[start:end], src[start:end])
		}
		return
	}
	streaming := streams(n) && !startsInside(src, dst)
	for start := 0; start < n; start += copyPiece {
		end := min(n, start+copyPiece)
		if streaming {
			stream(dst[start:end], src[start:end])
		} else {
			move(dst[start:end], src[start:end])
		}
	}
}

// move is a preemption point. The runtime cannot stop a goroutine inside
// memmove, but can at the stack check of a function that is not inlined.
//
//go:noinline
func move(dst, src []byte) { copy(dst, src) }
