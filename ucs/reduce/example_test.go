package reduce_test

import (
	"fmt"
	"log"

	"github.com/oriel-hpc/oriel/ucs/reduce"
)

func ExampleApply() {
	peak := []float64{1.5, 8, -2}
	if err := reduce.Apply(reduce.Max, peak, []float64{4, 3, -1}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(peak)
	fmt.Println(reduce.Apply(reduce.Xor, peak, peak))
	// Output:
	// [4 8 -1]
	// reduce: invalid: Xor on float64: the operation is not defined for float64
}
