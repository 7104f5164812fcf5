//go:build !linux

package region

func adviseHugePages([]byte) {}
