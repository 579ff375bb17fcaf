/* Unwind data that compilers do not write. A label marks each place that a test looks at. */
.section .note.GNU-stack, "", @progbits
.cfi_sections .debug_frame
.text

/* In .debug_frame the assembler gives these the augmentation "S", and not "zRS". */
.globl restorer
restorer:
	.cfi_startproc simple
	.cfi_signal_frame
	.cfi_escape 0x0f, 4, 0x77, 0xa0, 1, 0x06 /* CFA = *(rsp + 160) */
	.cfi_escape 0x10, 16, 3, 0x77, 0xa8, 1	 /* rip is at rsp + 168 */
	nop
	.cfi_endproc

.globl plain_restorer
plain_restorer:
	.cfi_startproc simple
	.cfi_signal_frame
	.cfi_def_cfa %rsp, 0
	.cfi_offset %rsp, 160
	.cfi_offset %rip, 168
	nop
	.cfi_endproc

.globl realigns, offset_changed, register_changed, unknown_expression, restored
realigns:
	.cfi_startproc
	nop
	.cfi_def_cfa %rax, 24
	nop
	.cfi_escape 0x0f, 5, 0x77, 56, 0x06, 0x23, 8 /* CFA = *(rsp + 56) + 8 */
	.cfi_remember_state
	nop
	.cfi_def_cfa_offset 32
offset_changed:
	nop
	.cfi_def_cfa_register %rbx
register_changed:
	nop
	.cfi_escape 0x0f, 5, 0x77, 8, 0x79, 0, 0x22 /* CFA = rsp + 8 + r9 */
	.cfi_def_cfa_offset 40
unknown_expression:
	nop
	.cfi_restore_state
	.cfi_def_cfa_register %rsp
restored:
	ret
	.cfi_endproc
