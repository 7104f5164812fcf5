#include "textflag.h"

// CONSTANT loads an entry of powerConstants.
#define CONSTANT(INDEX, TO) VBROADCASTSD (8*INDEX)(BX), TO

// HORNER is one step of log's polynomials in Y4, which round after each operation.
#define HORNER(INDEX, SUM) \
	VMULPD Y4, SUM, SUM \
	CONSTANT(INDEX, Y7) \
	VADDPD Y7, SUM, SUM

// TAYLOR is one step of exp's series in Y0, which is fused.
#define TAYLOR(TERM) VFMADD213PD TERM, Y0, Y2

// SQUARE turns m in Y0 into m * (m + 2).
#define SQUARE \
	VADDPD Y13, Y0, Y2 \
	VMULPD Y2, Y0, Y0

// powersAVX2 does what log and exp in power.go do, operation for operation, to four bases at once.
// It makes two passes, since the processor overlaps short chains better. n is a multiple of 4.
//
// func powersAVX2(bases *float64, n int, exponent float64, constants *float64)
TEXT ·powersAVX2(SB), NOSPLIT, $0-32
	MOVQ         bases+0(FP), SI
	MOVQ         n+8(FP), CX
	VBROADCASTSD exponent+16(FP), Y11
	MOVQ         constants+24(FP), BX
	CONSTANT(3, Y14)  // 1
	CONSTANT(6, Y13)  // 2
	CONSTANT(14, Y12) // 0.5
	XORQ         AX, AX

logs:
	VMOVDQU (SI)(AX*8), Y0
	CONSTANT(0, Y7)
	VPAND   Y7, Y0, Y1     // mantissa
	CONSTANT(1, Y7)
	VPSUBQ  Y7, Y1, Y2
	VPSRLQ  $63, Y2, Y2    // doubled
	CONSTANT(2, Y7)
	VPADDQ  Y7, Y2, Y3
	VPSLLQ  $52, Y3, Y3
	VPOR    Y3, Y1, Y1
	VSUBPD  Y14, Y1, Y1    // f
	VPSRLQ  $52, Y0, Y0
	VPSUBQ  Y2, Y0, Y0
	CONSTANT(4, Y7)
	VPOR    Y7, Y0, Y0     // as the last bits of 2^52, an integer becomes a float
	CONSTANT(5, Y7)
	VSUBPD  Y7, Y0, Y0     // twos

	VADDPD Y13, Y1, Y2
	VDIVPD Y2, Y1, Y2  // s
	VMULPD Y2, Y2, Y3  // s2
	VMULPD Y3, Y3, Y4  // s4
	CONSTANT(7, Y5)
	HORNER(8, Y5)
	HORNER(9, Y5)
	HORNER(10, Y5)     // odd
	CONSTANT(11, Y6)
	HORNER(12, Y6)
	HORNER(13, Y6)     // even
	VMULPD Y3, Y5, Y5
	VMULPD Y4, Y6, Y6
	VADDPD Y6, Y5, Y5  // series

	VMULPD  Y12, Y1, Y3
	VMULPD  Y1, Y3, Y3     // halfSquare
	VADDPD  Y3, Y5, Y5
	VMULPD  Y2, Y5, Y5
	CONSTANT(15, Y7)
	VMULPD  Y0, Y7, Y7
	VADDPD  Y7, Y5, Y5     // small
	VSUBPD  Y5, Y3, Y3
	VSUBPD  Y1, Y3, Y3
	CONSTANT(16, Y7)
	VMULPD  Y7, Y0, Y0
	VSUBPD  Y3, Y0, Y0
	VMULPD  Y11, Y0, Y0
	VMOVDQU Y0, (SI)(AX*8)
	ADDQ    $4, AX
	CMPQ    AX, CX
	JB      logs

	XORQ AX, AX

exps:
	VMOVDQU      (SI)(AX*8), Y0
	CONSTANT(17, Y1)
	VMULPD       Y0, Y1, Y1
	CONSTANT(18, Y7)
	VADDPD       Y7, Y1, Y1     // its last bits are twos, as an integer
	VSUBPD       Y7, Y1, Y2     // twos
	CONSTANT(19, Y7)
	VFNMADD231PD Y7, Y2, Y0
	CONSTANT(20, Y7)
	VFNMADD231PD Y7, Y2, Y0
	CONSTANT(21, Y7)
	VMULPD       Y7, Y0, Y0     // r

	CONSTANT(22, Y2)
	CONSTANT(23, Y7)
	TAYLOR(Y7)
	CONSTANT(24, Y7)
	TAYLOR(Y7)
	CONSTANT(25, Y7)
	TAYLOR(Y7)
	CONSTANT(26, Y7)
	TAYLOR(Y7)
	CONSTANT(27, Y7)
	TAYLOR(Y7)
	TAYLOR(Y12)
	TAYLOR(Y14)

	VMULPD      Y2, Y0, Y0
	SQUARE
	SQUARE
	SQUARE
	VADDPD      Y13, Y0, Y2
	TAYLOR(Y14)
	CONSTANT(28, Y7)
	VPADDQ      Y7, Y1, Y1
	VPSLLQ      $52, Y1, Y1
	VMULPD      Y1, Y2, Y2
	VMOVDQU     Y2, (SI)(AX*8)
	ADDQ        $4, AX
	CMPQ        AX, CX
	JB          exps
	VZEROUPPER
	RET
