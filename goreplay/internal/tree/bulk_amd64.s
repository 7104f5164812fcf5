#include "textflag.h"

// LINE points TO at the cache line, in the level at BASE, of the children of the node at OFFSET.
#define LINE(OFFSET, BASE, TO) \
	MOVQ OFFSET(DI), TO \
	SHLQ $6, TO         \
	ADDQ BASE, TO

// PAIR loads two neighbouring children of each of the four nodes: a lane for each node.
#define PAIR(OFFSET, LEFT, RIGHT) \
	VMOVUPD     OFFSET(R8), X8          \
	VINSERTF128 $1, OFFSET(R10), Y8, Y8 \
	VMOVUPD     OFFSET(R9), X9          \
	VINSERTF128 $1, OFFSET(R11), Y9, Y9 \
	VUNPCKLPD   Y9, Y8, LEFT            \
	VUNPCKHPD   Y9, Y8, RIGHT

// CHOOSE is choose, for the masses in Y10. It leaves a mask of the right sides in Y9, and appends
// that bit to the nodes in Y11. Y12 is zero.
#define CHOOSE(LEFT, RIGHT) \
	VCMPPD $13, LEFT, Y10, Y13  \
	VCMPPD $14, Y12, RIGHT, Y14 \
	VANDPD Y13, Y14, Y14        \
	VANDPD LEFT, Y14, Y13       \
	VMOVAPD Y14, Y9             \
	VSUBPD Y13, Y10, Y10        \
	VPADDQ Y11, Y11, Y11        \
	VPSUBQ Y9, Y11, Y11

// descendAVX2 does what descend does, operation for operation, for four nodes at once.
//
// func descendAVX2(sums, cold, masses *float64, nodes *int64, n int)
TEXT ·descendAVX2(SB), NOSPLIT, $0-40
	MOVQ   sums+0(FP), AX
	MOVQ   cold+8(FP), BX
	MOVQ   masses+16(FP), SI
	MOVQ   nodes+24(FP), DI
	MOVQ   n+32(FP), CX
	VXORPD Y12, Y12, Y12

block:
	LINE(0, AX, R8)
	LINE(8, AX, R9)
	LINE(16, AX, R10)
	LINE(24, AX, R11)
	PAIR(0, Y0, Y1)
	PAIR(16, Y2, Y3)
	PAIR(32, Y4, Y5)
	PAIR(48, Y6, Y7)
	VMOVUPD (SI), Y10
	VMOVDQU (DI), Y11

	VADDPD Y1, Y0, Y8
	VADDPD Y3, Y2, Y13
	VADDPD Y13, Y8, Y8
	VADDPD Y5, Y4, Y9
	VADDPD Y7, Y6, Y13
	VADDPD Y13, Y9, Y9
	CHOOSE(Y8, Y9)
	VBLENDVPD Y9, Y4, Y0, Y0
	VBLENDVPD Y9, Y5, Y1, Y1
	VBLENDVPD Y9, Y6, Y2, Y2
	VBLENDVPD Y9, Y7, Y3, Y3

	VADDPD Y1, Y0, Y8
	VADDPD Y3, Y2, Y9
	CHOOSE(Y8, Y9)
	VBLENDVPD Y9, Y2, Y0, Y0
	VBLENDVPD Y9, Y3, Y1, Y1

	CHOOSE(Y0, Y1)
	VMOVUPD Y10, (SI)
	VMOVDQU Y11, (DI)

	TESTQ      BX, BX
	JZ         next
	LINE(0, BX, R8)
	LINE(8, BX, R9)
	LINE(16, BX, R10)
	LINE(24, BX, R11)
	PREFETCHT1 (R8)
	PREFETCHT1 (R9)
	PREFETCHT1 (R10)
	PREFETCHT1 (R11)

next:
	ADDQ $32, SI
	ADDQ $32, DI
	SUBQ $4, CX
	JNZ  block
	VZEROUPPER
	RET

// func resumAVX2(below, above *float64, nodes *int64, n int)
TEXT ·resumAVX2(SB), NOSPLIT, $0-32
	MOVQ below+0(FP), AX
	MOVQ above+8(FP), BX
	MOVQ nodes+16(FP), DI
	MOVQ n+24(FP), CX

node:
	MOVQ         (DI), DX
	LINE(0, AX, R8)
	VMOVUPD      (R8), Y0
	VHADDPD      32(R8), Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VADDPD       X1, X0, X0
	VUNPCKHPD    X0, X0, X1
	VADDSD       X1, X0, X0
	VMOVSD       X0, (BX)(DX*8)
	ADDQ         $8, DI
	DECQ         CX
	JNZ          node
	VZEROUPPER
	RET

// LESSER leaves in A the lesser of the signed integers in each lane of A and B.
#define LESSER(A, B, MASK) \
	VPCMPGTQ  B, A, MASK \
	VBLENDVPD MASK, B, A, A

// LEAST leaves in TO the least of the eight signed integers in Y0 and Y1.
#define LEAST(TO) \
	LESSER(Y0, Y1, Y2)      \
	VEXTRACTI128 $1, Y0, X1 \
	LESSER(X0, X1, X2)      \
	VPUNPCKHQDQ  X0, X0, X1 \
	LESSER(X0, X1, X2)      \
	VMOVQ        X0, TO

// Adding the largest signed integer makes zero the largest, and leaves the others in order. The
// maximum is the least of the complements.
//
// func reboundAVX2(lows, highs, mins, maxs *uint64, nodes *int64, n int) (moved int)
TEXT ·reboundAVX2(SB), NOSPLIT, $0-56
	MOVQ     mins+16(FP), R10
	MOVQ     maxs+24(FP), R11
	MOVQ     nodes+32(FP), DI
	MOVQ     n+40(FP), CX
	MOVQ     DI, SI
	XORQ     R12, R12
	VPCMPEQQ Y4, Y4, Y4
	VPSRLQ   $1, Y4, Y3
	VMOVQ    X3, R13

node:
	MOVQ   (DI), DX
	LINE(0, lows+0(FP), R8)
	LINE(0, highs+8(FP), R9)
	VPADDQ (R8), Y3, Y0
	VPADDQ 32(R8), Y3, Y1
	LEAST(AX)
	SUBQ   R13, AX
	VPXOR  (R9), Y4, Y0
	VPXOR  32(R9), Y4, Y1
	LEAST(BX)
	NOTQ   BX

	MOVQ (R10)(DX*8), R8
	MOVQ (R11)(DX*8), R9
	MOVQ AX, (R10)(DX*8)
	MOVQ BX, (R11)(DX*8)
	MOVQ DX, (SI)(R12*8)
	XORQ AX, R8
	XORQ BX, R9
	ORQ  R9, R8
	NEGQ R8
	ADCQ $0, R12
	ADDQ $8, DI
	DECQ CX
	JNZ  node
	MOVQ R12, moved+48(FP)
	VZEROUPPER
	RET
