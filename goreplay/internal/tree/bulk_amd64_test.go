package tree

import "testing"

func TestThePortableLoopsEqualABinaryTreeToo(t *testing.T) {
	defer func(available bool) { useAVX2 = available }(useAVX2)
	useAVX2 = false
	TestEqualsABinaryTreeBitForBit(t)
}
