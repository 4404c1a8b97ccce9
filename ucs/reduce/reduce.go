// Package reduce combines slices element by element, as accumulates and
// reductions do.
//
// Which operation suits which type follows MPI:
//
//	                                   integers  floats  complex  bool
//	Sum, Prod                          yes       yes     yes
//	Min, Max                           yes       yes
//	And, Or, Xor                       yes                        yes
//	LogicalAnd, LogicalOr, LogicalXor  yes                        yes
//	Replace, NoOp                      yes       yes     yes      yes
//
// Integers wrap around on overflow. Min and Max on floats follow Go's min and
// max: -0 is less than +0, and the result is NaN if either operand is. They
// give the same bits on every processor.
//
// The common operations use AVX2 where the processor has it.
package reduce

import (
	"fmt"
	"reflect"

	"github.com/oriel-hpc/oriel/internal/kernel"
	"github.com/oriel-hpc/oriel/ucs/status"
)

// Op is an operation that combines a source element into a destination element.
type Op int

// The operations. The logical ones take any non-zero integer as true, and give
// 0 or 1.
const (
	Sum        Op = iota + 1 // dst + src
	Prod                     // dst * src
	Min                      // min(dst, src)
	Max                      // max(dst, src)
	And                      // dst & src
	Or                       // dst | src
	Xor                      // dst ^ src
	LogicalAnd               // both are true
	LogicalOr                // either is true
	LogicalXor               // exactly one is true
	Replace                  // src
	NoOp                     // dst
)

// String returns the name of op's constant, such as "Sum".
func (op Op) String() string { return kernel.OpName(int(op)) }

// Apply combines src into dst, element by element. Integers, floats, complex
// numbers and bool are supported, a named type as its underlying type. Anything
// else, an op that does not suit the type, or slices of unequal length is
// [status.ErrInvalid], and leaves dst as it was.
//
// If the slices overlap, the result is as if src had been read first. Apply is
// not atomic, and allocates nothing unless it fails.
func Apply[T any](op Op, dst, src []T) error {
	k := kernel.KindOf[T]()
	if op < Sum || op > NoOp || !kernel.Suits(kernel.Op(op), k) {
		return fmt.Errorf("reduce: %w", kernel.Check(int(op), k, reflect.TypeFor[T]().String()))
	}
	if len(dst) != len(src) {
		return fmt.Errorf("reduce: %w: dst has %d elements but src has %d: the lengths must be equal",
			status.ErrInvalid, len(dst), len(src))
	}
	kernel.Apply(kernel.Op(op), k, kernel.Bytes(dst), kernel.Bytes(src))
	return nil
}
