"""Generated from goreplay/internal/abi, which explains each, by `go generate ./...`."""

MAX_CAPACITY = 2147483647
MAX_STREAMS = 1048576
