/* SPDX-License-Identifier: BSD-3-Clause */
/* The macros that the generated wrappers are written in. */

.section .note.GNU-stack, "", @progbits

/*
 * A symbol's version is hidden, and the library's first. The loader binds a program's references to
 * it all the same, but dlsym does not see it: a program that looks for MPI does not find us.
 */
.macro STUB number, name
	.globl wrapper_\number
	.type wrapper_\number, @function
	.symver wrapper_\number, \name@WRAPPERS
	.p2align 4
wrapper_\number:
	mov $\number, %r11d
	jmp forward_call
	.size wrapper_\number, . - wrapper_\number
.endm

.macro HIDDEN name
	.globl \name
	.hidden \name
.endm

.macro BEGIN_STUBS
	.section tausample_forwards, "ax", @progbits
	HIDDEN first_stub
	.p2align 4
first_stub:
	.cfi_startproc
.endm

.macro END_STUBS count
	.cfi_endproc
	HIDDEN last_stub
last_stub:
	.bss
	.p2align 4
	HIDDEN bound_wrappers
bound_wrappers:
	.zero 16 * \count
	.section .rodata
	.p2align 2
	HIDDEN wrappers
	HIDDEN wrapper_names
.endm
