#include "textflag.h"

// Every count n is a positive multiple of its loop's block.

// Hints fetch into the second level of the cache, which can wait for more lines at once than the first.

// func FetchItems(array []byte, size, head, shift int, indices []int64)
TEXT ·FetchItems(SB), NOSPLIT, $0-72
	MOVQ array_base+0(FP), DI
	MOVQ size+24(FP), R8
	MOVQ head+32(FP), R9
	MOVQ shift+40(FP), CX
	MOVQ indices_base+48(FP), BX
	MOVQ indices_len+56(FP), DX
	JMP  test

item:
	MOVQ  (BX), SI
	ADDQ  $8, BX
	SARQ  CX, SI
	IMULQ R8, SI
	ADDQ  DI, SI
	XORQ  AX, AX
	JMP   more

line:
	PREFETCHT1 (SI)(AX*1)
	ADDQ       $64, AX

more:
	CMPQ       AX, R9
	JLT        line
	PREFETCHT1 -1(SI)(R8*1)

test:
	DECQ DX
	JGE  item
	RET

// func Prefetch(bytes []byte)
TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVQ bytes_base+0(FP), SI
	MOVQ bytes_len+8(FP), CX
	ADDQ SI, CX
	ANDQ $-64, SI

line:
	PREFETCHT1 (SI)
	ADDQ       $64, SI
	CMPQ       SI, CX
	JB         line
	RET

// func fetchLine(at unsafe.Pointer)
TEXT ·fetchLine(SB), NOSPLIT, $0-8
	MOVQ       at+0(FP), SI
	PREFETCHT1 (SI)
	RET

#define COPY_BLOCK \
	VMOVDQU (SI), Y0   \
	VMOVDQU 32(SI), Y1 \
	VMOVDQU 64(SI), Y2 \
	VMOVDQU 96(SI), Y3 \
	VMOVDQU Y0, (DI)   \
	VMOVDQU Y1, 32(DI) \
	VMOVDQU Y2, 64(DI) \
	VMOVDQU Y3, 96(DI) \
	ADDQ    $128, SI   \
	ADDQ    $128, DI   \
	SUBQ    $128, CX

// func copyAVX2(dst, src *byte, n int)
TEXT ·copyAVX2(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

block:
	COPY_BLOCK
	JNZ block
	VZEROUPPER
	RET

// func copyFetchingAVX2(dst, src, next *byte, n int)
TEXT ·copyFetchingAVX2(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ next+16(FP), BX
	MOVQ n+24(FP), CX

block:
	PREFETCHT1 (BX)
	PREFETCHT1 64(BX)
	ADDQ       $128, BX
	COPY_BLOCK
	JNZ        block
	VZEROUPPER
	RET

// func copyPastCacheAVX2(dst, src *byte, n int)
TEXT ·copyPastCacheAVX2(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

line:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	ADDQ     $64, SI
	ADDQ     $64, DI
	SUBQ     $64, CX
	JNZ      line
	SFENCE
	VZEROUPPER
	RET

// DIFFER sets bits of Y0 where b or c differs from a, in the 32 bytes at an offset.
#define DIFFER(AT) \
	VMOVDQU AT(DI), Y1     \
	VPXOR   AT(SI), Y1, Y2 \
	VPXOR   AT(BX), Y1, Y1 \
	VPOR    Y1, Y2, Y2     \
	VPOR    Y2, Y0, Y0

// func equalAVX2(a, b, c *byte, n int) bool
TEXT ·equalAVX2(SB), NOSPLIT, $0-33
	MOVQ  a+0(FP), DI
	MOVQ  b+8(FP), SI
	MOVQ  c+16(FP), BX
	MOVQ  n+24(FP), CX
	VPXOR Y0, Y0, Y0

block:
	DIFFER(0)
	DIFFER(32)
	DIFFER(64)
	DIFFER(96)
	VPTEST Y0, Y0
	JNZ    done
	ADDQ   $128, DI
	ADDQ   $128, SI
	ADDQ   $128, BX
	SUBQ   $128, CX
	JNZ    block

done:
	SETEQ ret+32(FP)
	VZEROUPPER
	RET

// WIDEN turns 16 bytes into floats, and scales them by Y15 with OP. It reads too slowly for the
// processor to fetch a cold frame ahead by itself. A prefetch past the end is harmless.
#define WIDEN(OP, STORE) \
	PREFETCHT0 1024(SI)   \
	VPMOVZXBD (SI), Y0    \
	VPMOVZXBD 8(SI), Y1   \
	VCVTDQ2PS Y0, Y0      \
	VCVTDQ2PS Y1, Y1      \
	OP        Y15, Y0, Y0 \
	OP        Y15, Y1, Y1 \
	STORE     Y0, (DI)    \
	STORE     Y1, 32(DI)  \
	ADDQ      $16, SI     \
	ADDQ      $64, DI     \
	SUBQ      $16, CX

// func widenAVX2(dst *float32, src *byte, n int, factor float32, divide bool)
TEXT ·widenAVX2(SB), NOSPLIT, $0-29
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS factor+24(FP), Y15
	CMPB         divide+28(FP), $0
	JNE          dividing

multiplying:
	WIDEN(VMULPS, VMOVUPS)
	JNZ multiplying
	VZEROUPPER
	RET

dividing:
	WIDEN(VDIVPS, VMOVUPS)
	JNZ dividing
	VZEROUPPER
	RET

// func widenPastCacheAVX2(dst *float32, src *byte, n int, divisor float32)
TEXT ·widenPastCacheAVX2(SB), NOSPLIT, $0-28
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS divisor+24(FP), Y15

block:
	WIDEN(VDIVPS, VMOVNTPS)
	JNZ block
	SFENCE
	VZEROUPPER
	RET

// NARROW guesses 16 bytes (scaling by Y14, masking with Y13), widens them again with OP and Y15,
// and stores them if no bit differs.
#define NARROW(OP) \
	VMOVUPS      (SI), Y0      \
	VMOVUPS      32(SI), Y1    \
	VMULPS       Y14, Y0, Y2   \
	VMULPS       Y14, Y1, Y3   \
	VCVTPS2DQ    Y2, Y2        \
	VCVTPS2DQ    Y3, Y3        \
	VPAND        Y13, Y2, Y2   \
	VPAND        Y13, Y3, Y3   \
	VCVTDQ2PS    Y2, Y4        \
	VCVTDQ2PS    Y3, Y5        \
	OP           Y15, Y4, Y4   \
	OP           Y15, Y5, Y5   \
	VPXOR        Y0, Y4, Y4    \
	VPXOR        Y1, Y5, Y5    \
	VPOR         Y4, Y5, Y4    \
	VPTEST       Y4, Y4        \
	JNZ          differs       \
	VPACKUSDW    Y3, Y2, Y2    \
	VPERMQ       $0xD8, Y2, Y2 \
	VEXTRACTI128 $1, Y2, X3    \
	VPACKUSWB    X3, X2, X2    \
	VMOVDQU      X2, (DI)      \
	ADDQ         $64, SI       \
	ADDQ         $16, DI       \
	SUBQ         $16, CX

// func narrowAVX2(dst *byte, src *float32, n int, factor, inverse float32, divide bool) bool
TEXT ·narrowAVX2(SB), NOSPLIT, $0-41
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSS factor+24(FP), Y15
	VBROADCASTSS inverse+28(FP), Y14
	VPCMPEQD     Y13, Y13, Y13
	VPSRLD       $24, Y13, Y13
	CMPB         divide+32(FP), $0
	JNE          dividing

multiplying:
	NARROW(VMULPS)
	JNZ multiplying
	JMP same

dividing:
	NARROW(VDIVPS)
	JNZ dividing

same:
	VZEROUPPER
	MOVB $1, ret+40(FP)
	RET

differs:
	VZEROUPPER
	MOVB $0, ret+40(FP)
	RET

// IF_MIXED jumps unless the next 16 bytes are equal. A screen is mostly runs of one colour.
#define IF_MIXED(LABEL) \
	PREFETCHT0   1024(SI)     \
	VPBROADCASTB (SI), X0     \
	VPXOR        (SI), X0, X0 \
	VPTEST       X0, X0       \
	JNZ          LABEL

// PAIR16 looks up one lane of X0, and the same of X1 for the byte 8 further on.
#define PAIR16(AT) \
	MOVBLZX AT(SI), AX             \
	MOVBLZX (AT+8)(SI), DX         \
	VPINSRW $AT, (BX)(AX*2), X0, X0 \
	VPINSRW $AT, (BX)(DX*2), X1, X1

// func lookup16AVX2(dst *uint16, src *byte, n int, table *[256]uint16)
TEXT ·lookup16AVX2(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	MOVQ table+24(FP), BX

block:
	IF_MIXED(mixed)
	MOVBLZX      (SI), AX
	VPBROADCASTW (BX)(AX*2), Y0
	JMP          store

mixed:
	VPXOR X1, X1, X1
	PAIR16(0)
	PAIR16(1)
	PAIR16(2)
	PAIR16(3)
	PAIR16(4)
	PAIR16(5)
	PAIR16(6)
	PAIR16(7)
	VINSERTI128 $1, X1, Y0, Y0

store:
	VMOVDQU Y0, (DI)
	ADDQ    $16, SI
	ADDQ    $32, DI
	SUBQ    $16, CX
	JNZ     block
	VZEROUPPER
	RET

// PAIR32 is PAIR16 for Y0 and Y1. It does without VPGATHERDD, which many processors are slow at.
#define PAIR32(AT) \
	MOVBLZX      AT(SI), AX           \
	MOVBLZX      (AT+8)(SI), DX       \
	VPBROADCASTD (BX)(AX*4), Y2       \
	VPBROADCASTD (BX)(DX*4), Y3       \
	VPBLENDD     $(1<<AT), Y2, Y0, Y0 \
	VPBLENDD     $(1<<AT), Y3, Y1, Y1

// func lookup32AVX2(dst *uint32, src *byte, n int, table *[256]uint32)
TEXT ·lookup32AVX2(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	MOVQ table+24(FP), BX

block:
	IF_MIXED(mixed)
	MOVBLZX      (SI), AX
	VPBROADCASTD (BX)(AX*4), Y0
	VMOVDQA      Y0, Y1
	JMP          store

mixed:
	VPXOR Y1, Y1, Y1
	PAIR32(0)
	PAIR32(1)
	PAIR32(2)
	PAIR32(3)
	PAIR32(4)
	PAIR32(5)
	PAIR32(6)
	PAIR32(7)

store:
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	ADDQ    $16, SI
	ADDQ    $64, DI
	SUBQ    $16, CX
	JNZ     block
	VZEROUPPER
	RET

// func interleave4AVX2(merged, a, b, c, d *byte, n int)
TEXT ·interleave4AVX2(SB), NOSPLIT, $0-48
	MOVQ merged+0(FP), DI
	MOVQ a+8(FP), R8
	MOVQ b+16(FP), R9
	MOVQ c+24(FP), R10
	MOVQ d+32(FP), R11
	MOVQ n+40(FP), CX
	XORQ AX, AX

block:
	VMOVDQU    (R8)(AX*1), Y0
	VMOVDQU    (R10)(AX*1), Y2
	VPUNPCKLBW (R9)(AX*1), Y0, Y4
	VPUNPCKHBW (R9)(AX*1), Y0, Y5
	VPUNPCKLBW (R11)(AX*1), Y2, Y6
	VPUNPCKHBW (R11)(AX*1), Y2, Y7
	VPUNPCKLWD Y6, Y4, Y0          // pixels 0-3 and 16-19
	VPUNPCKHWD Y6, Y4, Y1          // 4-7 and 20-23
	VPUNPCKLWD Y7, Y5, Y2          // 8-11 and 24-27
	VPUNPCKHWD Y7, Y5, Y3          // 12-15 and 28-31
	VPERM2I128 $0x20, Y1, Y0, Y4
	VPERM2I128 $0x20, Y3, Y2, Y5
	VPERM2I128 $0x31, Y1, Y0, Y6
	VPERM2I128 $0x31, Y3, Y2, Y7
	VMOVDQU    Y4, (DI)
	VMOVDQU    Y5, 32(DI)
	VMOVDQU    Y6, 64(DI)
	VMOVDQU    Y7, 96(DI)
	ADDQ       $128, DI
	ADDQ       $32, AX
	CMPQ       AX, CX
	JB         block
	VZEROUPPER
	RET

// Groups the bytes of four pixels by plane.
DATA byPlane<>+0(SB)/8, $0x0d0905010c080400
DATA byPlane<>+8(SB)/8, $0x0f0b07030e0a0602
GLOBL byPlane<>(SB), RODATA|NOPTR, $16

// Pairs those groups across the two lanes.
DATA acrossLanes<>+0(SB)/8, $0x0703060205010400
GLOBL acrossLanes<>(SB), RODATA|NOPTR, $8

// func deinterleave4AVX2(merged, a, b, c, d *byte, n int)
TEXT ·deinterleave4AVX2(SB), NOSPLIT, $0-48
	MOVQ           merged+0(FP), SI
	MOVQ           a+8(FP), R8
	MOVQ           b+16(FP), R9
	MOVQ           c+24(FP), R10
	MOVQ           d+32(FP), R11
	MOVQ           n+40(FP), CX
	VBROADCASTI128 byPlane<>(SB), Y14
	VPMOVZXBD      acrossLanes<>(SB), Y13
	XORQ           AX, AX

block:
	VMOVDQU      (SI), Y0
	VMOVDQU      32(SI), Y1
	VPSHUFB      Y14, Y0, Y0
	VPSHUFB      Y14, Y1, Y1
	VPERMD       Y0, Y13, Y0
	VPERMD       Y1, Y13, Y1
	VPUNPCKLQDQ  Y1, Y0, Y2          // a and c
	VPUNPCKHQDQ  Y1, Y0, Y3          // b and d
	VMOVDQU      X2, (R8)(AX*1)
	VMOVDQU      X3, (R9)(AX*1)
	VEXTRACTI128 $1, Y2, (R10)(AX*1)
	VEXTRACTI128 $1, Y3, (R11)(AX*1)
	ADDQ         $64, SI
	ADDQ         $16, AX
	CMPQ         AX, CX
	JB           block
	VZEROUPPER
	RET
