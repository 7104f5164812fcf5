"""What the benchmarks share: timing, reporting, data, and the libraries that they compare."""
