/* The search for an evaluation loop's pointer, with handlers in the forms that compilers give them. */
#include "x86_64_dispatch.h"

__asm__(".macro handler name\n.globl \\name\n\\name:\n.endm\n"
	"handler in_register\n"
	"	call *%rax\n"
	"	test %rax, %rax\n"
	"	jz 1f\n"
	"	movzwl 8(%r13), %eax\n"
	"	add $8, %r13\n"
	"	movzbl %al, %edx\n"
	"	jmp *(%r14,%rdx,8)\n"

	"handler spilled\n"
	"	pop %rcx\n"
	"	mov 40(%rsp), %r10\n"
	"	lea 2(%r10), %r15\n"
	"	mov %r15, 16(%rsp)\n"
	"	vmovups (%rbx), %ymm0\n"
	"	mov 16(%rsp), %r9\n"
	"	movzbl (%r9), %eax\n"
	"	or 24(%rsp), %eax\n"
	"	mov (%r14,%rax,8), %rax\n"
	"	jmp *%rax\n"

	"handler by_frame_pointer\n"
	"	mov -56(%rbp), %r12\n"
	"	movzwl (%r12), %eax\n"
	"	movslq (%r14,%rax,4), %rdx\n"
	"	add %r14, %rdx\n"
	"	jmp *%rdx\n"

	"handler with_semaphore\n"
	"	movzwl (%rbp), %edx\n"
	"	mov 8(%rsp), %rax\n"
	"	movzwl (%rax), %eax\n"
	"	neg %ax\n"
	"	sbb %al, %al\n"
	"	or 192(%rsp), %al\n"
	"	or %edx, %eax\n"
	"	movzbl %al, %edx\n"
	"	jmp *(%rdi,%rdx,8)\n"

	"handler jumping\n"
	"	lea (%r12,%rdx,2), %r13\n"
	"	movzwl (%r13), %eax\n"
	"	jmp *(%r14,%rax,8)\n"

	"handler reloaded\n1:\n"
	"	mov 56(%rbx), %r13\n"
	"	movzwl (%r13), %eax\n"
	"	jmp *(%r14,%rax,8)\n"
	"	.skip 512\n");

static bool read_own_code(const void *context, u64 address, u8 *code)
{
	memcpy(code, (void *)address, CODE_WINDOW_BYTES);
	return true;
}

void search_from(u64 pc, int has_frame_pointer, int *found)
{
	struct dispatch_search search = {.read = read_own_code, .has_frame_pointer = has_frame_pointer};
	struct value value = find_next_opcode(&search, pc);

	memcpy(found, (int[]){value.kind, value.reg, value.offset, value.added}, 4 * sizeof(int));
}

int length_at(const u8 *code)
{
	struct instruction found;

	return decode(code, &found) ? (int)found.length : 0;
}
