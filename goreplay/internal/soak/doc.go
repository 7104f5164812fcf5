// Package soak has only a test. It holds buffers with random combinations of features to a naive
// model, through random operations. `make soak` runs a hundred million of those.
package soak
