// Package alloc tests that operations allocate nothing in steady state, at the
// origin or at the target.
package alloc
