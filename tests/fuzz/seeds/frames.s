# Functions whose unwind data has each kind of instruction and expression.
plain:	.cfi_startproc
	.cfi_personality 0x1b, handler
	.cfi_lsda 0x1b, handler
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset %rbp, -16
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
	.cfi_remember_state
	.skip 100
	.cfi_def_cfa %rsp, 8
	.cfi_restore %rbp
	.skip 300
	.cfi_restore_state
	.cfi_register %rbx, %rax
	.cfi_same_value %r12
	.cfi_val_offset %r13, -8
	.cfi_offset %r14, 8
	.cfi_escape 0x2e, 16
	nop
	.cfi_undefined %rip
	ret
	.cfi_endproc

odd:	.cfi_startproc
	.cfi_escape 0x0f, 5, 0x76, 0x78, 0x06, 0x23, 8
	.cfi_escape 0x10, 6, 2, 0x76, 0
	nop
	.cfi_escape 0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22
	.cfi_escape 0x10, 3, 14, 0x38, 0x1c, 0x0d, 0xe0, 255, 255, 255, 0x1a, 0x0d, 8, 0, 0, 0, 0x22
	.cfi_escape 0x16, 12, 1, 0x30
	ret
	.cfi_endproc

handler:
	.cfi_startproc
	.cfi_signal_frame
	.cfi_escape 0x0f, 4, 0x77, 0xa0, 0x01, 0x06
	ret
	.cfi_endproc
