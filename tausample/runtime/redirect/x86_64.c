/* SPDX-License-Identifier: BSD-3-Clause */
/* The stubs, and the entries that they jump to. Each gets its struct redirect in r11. */
#include "redirect.h"

#define REDIRECT_BYTES 48
#define RETURN_INSTRUCTION 0xc3

_Static_assert(sizeof(struct redirect) == REDIRECT_BYTES && offsetof(struct redirect, target) == 8 &&
		       offsetof(struct redirect, wrapper) == 16 && offsetof(struct passed_targets, ring) == 8,
	       "the assembly below knows these");

__thread struct passed_targets passed_targets __attribute__((tls_model("initial-exec")));

FORWARDING_FUNCTION("redirect_stubs",
		    ".set .Lstub,0\n.rept " TEXT_OF(MOST_REDIRECTS) "\n"
		    "lea redirects+.Lstub*" TEXT_OF(REDIRECT_BYTES) "(%rip),%r11\njmp *(%r11)\n"
		    ".set .Lstub,.Lstub+1\n.endr");

FORWARDING_FUNCTION("pass_on", "jmp *8(%r11)");

/* No wrapper is variadic, so rax is free. */
FORWARDING_FUNCTION("call_wrapper",
		    "mov passed_targets@gottpoff(%rip),%r10\nmov %fs:(%r10),%rax\ninc %rax\nmov %rax,%fs:(%r10)\n"
		    "and $" TEXT_OF(PASSED_TARGETS) "-1,%eax\nlea 8(%r10,%rax,8),%r10\n"
		    "mov 8(%r11),%rax\nmov %rax,%fs:(%r10)\njmp *16(%r11)");

/* What the psABI has a PLT do. The object's own cannot serve: mold's expects the index in r11. */
FORWARDING_FUNCTION("bind_lazily",
		    "push 8(%r11)\n.cfi_adjust_cfa_offset 8\nmov 16(%r11),%r11\n"
		    "push 8(%r11)\n.cfi_adjust_cfa_offset 8\njmp *16(%r11)");

#define WORDS(move) \
	move("rdi", 0) move("rsi", 1) move("rdx", 2) move("rcx", 3) move("r8", 4) move("r9", 5) move("rax", 6) move("r11", 7)
#define SAVE(name, place) "mov %" name ",8*" #place "(%rsp)\n"
#define RESTORE(name, place) "mov 8*" #place "(%rsp),%" name "\n"
#define VECTORS(instruction) ".irp number,0,1,2,3,4,5,6,7\n" instruction "\n.endr\n"

/* The function may be any, so all the registers that can hold arguments are kept. */
FORWARDING_FUNCTION("choose_entry",
		    OPEN_FRAME "sub $192,%rsp\nand $-16,%rsp\n"
		    WORDS(SAVE) VECTORS("movaps %xmm\\number,64+16*\\number(%rsp)")
		    "mov %r11,%rdi\nmov %rsp,%rsi\nmov 8(%rbp),%rdx\ncall entry_for_this_call\nmov %rax,%r10\n"
		    WORDS(RESTORE) VECTORS("movaps 64+16*\\number(%rsp),%xmm\\number")
		    CLOSE_FRAME "jmp *%r10");

/* The function returns to `ret_instruction`, and that returns to us. */
void *call_through(const u8 *ret_instruction, void *function, void *first, const void *second, const void *third);
FORWARDING_FUNCTION("call_through",
		    OPEN_FRAME "lea 1f(%rip),%rax\npush %rax\npush %rax\npush %rdi\nmov %rsi,%r11\n"
		    "mov %rdx,%rdi\nmov %rcx,%rsi\nmov %r8,%rdx\njmp *%r11\n"
		    "1: " CLOSE_FRAME "ret");

/*
 * Finds a `ret` byte in the caller's own page, which is known to be code. The nearest after the
 * caller is the best.
 */
static const u8 *return_near(const u8 *caller)
{
	const u8 *page = (const u8 *)((u64)caller & -PAGE_BYTES);

	for (const u8 *byte = caller; byte < page + PAGE_BYTES; byte++)
		if (*byte == RETURN_INSTRUCTION)
			return byte;
	for (const u8 *byte = caller; byte-- > page;)
		if (*byte == RETURN_INSTRUCTION)
			return byte;
	return NULL;
}

/* The instruction is rdssp, which does nothing where there is no shadow stack. */
static bool has_shadow_stack(void)
{
	u64 pointer = 0;

	__asm__ volatile(".byte 0xf3,0x48,0x0f,0x1e,0xc8" : "+a"(pointer));
	return pointer;
}

bool can_call_as_from(const void *caller)
{
	return !has_shadow_stack() && return_near(caller);
}

FORWARDS void *call_as_from(const void *caller, void *function, void *first, const void *second, const void *third)
{
	return call_through(return_near(caller), function, first, second, third);
}
