//go:build large

package window

// large makes tests run at counts and sizes that are too slow for every run.
const large = true
