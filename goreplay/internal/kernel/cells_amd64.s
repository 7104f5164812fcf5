#include "textflag.h"

// func FetchEach(addresses []unsafe.Pointer)
TEXT ·FetchEach(SB), NOSPLIT, $0-24
	MOVQ addresses_base+0(FP), BX
	MOVQ addresses_len+8(FP), CX
	JMP  test

next:
	MOVQ  (BX)(CX*8), SI
	TESTQ SI, SI
	JZ    test
	PREFETCHT1 (SI)

test:
	DECQ CX
	JGE  next
	RET

// A value has at least 32 bytes, and there is at least one row. The last 32 bytes of a value are
// taken by themselves, and may overlap those before.

// func fillAVX2(rows *unsafe.Pointer, count, offset int, values unsafe.Pointer, size int)
TEXT ·fillAVX2(SB), NOSPLIT, $0-40
	MOVQ rows+0(FP), BX
	MOVQ count+8(FP), CX
	MOVQ offset+16(FP), R8
	MOVQ values+24(FP), SI
	MOVQ size+32(FP), R9
	LEAQ -32(R9), R10

row:
	MOVQ  (BX), DI
	TESTQ DI, DI
	JZ    next
	ADDQ  R8, DI
	XORQ  AX, AX

block:
	VMOVDQU (SI)(AX*1), Y0
	VMOVDQU Y0, (DI)(AX*1)
	ADDQ    $32, AX
	CMPQ    AX, R10
	JB      block
	VMOVDQU (SI)(R10*1), Y0
	VMOVDQU Y0, (DI)(R10*1)

next:
	ADDQ R9, SI
	ADDQ $8, BX
	DECQ CX
	JNZ  row
	VZEROUPPER
	RET

// func mismatchAVX2(rows *unsafe.Pointer, count, offset int, values unsafe.Pointer, size int) int
TEXT ·mismatchAVX2(SB), NOSPLIT, $0-48
	MOVQ rows+0(FP), BX
	MOVQ count+8(FP), CX
	MOVQ offset+16(FP), R8
	MOVQ values+24(FP), SI
	MOVQ size+32(FP), R9
	LEAQ -32(R9), R10
	XORQ DX, DX

row:
	MOVQ    (BX)(DX*8), DI
	TESTQ   DI, DI
	JZ      next
	ADDQ    R8, DI
	XORQ    AX, AX
	VMOVDQU (SI)(R10*1), Y1
	VPXOR   (DI)(R10*1), Y1, Y1

block:
	VMOVDQU (SI)(AX*1), Y0
	VPXOR   (DI)(AX*1), Y0, Y0
	VPOR    Y0, Y1, Y1
	ADDQ    $32, AX
	CMPQ    AX, R10
	JB      block
	VPTEST  Y1, Y1
	JNZ     done

next:
	ADDQ R9, SI
	INCQ DX
	CMPQ DX, CX
	JB   row

done:
	MOVQ DX, ret+40(FP)
	VZEROUPPER
	RET
