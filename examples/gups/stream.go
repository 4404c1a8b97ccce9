package main

// The stream is the powers of x among polynomials over GF(2), modulo
// x^64 + x^2 + x + 1. A word holds the coefficients, and the first update is x^1.
const poly = 7

// next multiplies by x.
func next(v uint64) uint64 { return v<<1 ^ v>>63*poly }

// nth is x^n, by repeated squaring, so that a rank can start anywhere in the stream.
func nth(n int) uint64 {
	v := uint64(1)
	for square := next(1); n > 0; n, square = n>>1, times(square, square) {
		if n&1 != 0 {
			v = times(v, square)
		}
	}
	return v
}

func times(a, b uint64) (product uint64) {
	for ; b != 0; a, b = next(a), b>>1 {
		product ^= b & 1 * a
	}
	return product
}
