/* SPDX-License-Identifier: BSD-3-Clause */
/* The x86-64 constants and instructions that the whole runtime uses. Other folders have x86_64 files too. */
#pragma once

#define PAGE_BYTES 4096
#define REGISTER_ARGUMENTS 6
#define STACK_ARGUMENTS 9 /* that a wrapper passes on */
#define FORWARDED_BYTES 480
#define STUB_BYTES 10
#define PASSED_TARGETS 4
#define CODE_THAT_RETURNS_ZERO "\x31\xc0\xc3"

/* Types of relocation. */
#define IS_CALL_SLOT(type) ((type) == R_X86_64_JUMP_SLOT)
#define HOLDS_ADDRESS(type) (IS_CALL_SLOT(type) || (type) == R_X86_64_GLOB_DAT || (type) == R_X86_64_64)
#define IS_COPY(type) ((type) == R_X86_64_COPY)
/* The word of an object's PLT table in which the loader puts its function for lazy binding. */
#define LAZY_BINDER_WORD 2

/* Returns the kernel's result, which is -errno on failure. */
static inline long enter_kernel(long number, long a, long b, long c, long d, long e, long f)
{
	register long fourth __asm__("r10") = d, fifth __asm__("r8") = e, sixth __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
			 : "rcx", "r11", "memory");
	return number;
}

static inline unsigned long read_tsc(void)
{
	return __builtin_ia32_rdtsc();
}

static inline unsigned long read_tsc_in_order(void)
{
	__builtin_ia32_lfence();
	return read_tsc();
}

/* The running thread's pthread_t, in glibc and in musl. */
static inline unsigned long thread_pointer(void)
{
	unsigned long pointer;

	__asm__("mov %%fs:0,%0" : "=r"(pointer));
	return pointer;
}

/* The program may trap on any floating-point exception, or report those that were raised. */
static inline unsigned hide_float_exceptions(void)
{
	unsigned saved = __builtin_ia32_stmxcsr();

	__builtin_ia32_ldmxcsr(0x1f80);
	return saved;
}

static inline void restore_float_exceptions(unsigned saved)
{
	__builtin_ia32_ldmxcsr(saved);
}

/* Where the running function's return address lies. */
#define RETURN_ADDRESS_PLACE ((unsigned long)__builtin_dwarf_cfa() - 8)

#define AS_TEXT(number) #number
#define TEXT_OF(macro) AS_TEXT(macro)

#define ASSEMBLY_IN(section, name, body)                                                                  \
	__asm__(".pushsection " section ",\"ax\",@progbits\n.p2align 4\n.globl " name "\n.type " name       \
		",@function\n" name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " name ",.-" name "\n" \
		".popsection")
#define ASSEMBLY_FUNCTION(name, body) ASSEMBLY_IN(".text." name, name, body)
/* A hidden function whose frame the collector leaves out of stacks. See FORWARDS in redirect/redirect.h. */
#define FORWARDING_FUNCTION(name, body) ASSEMBLY_IN("tausample_forwards", name, ".hidden " name "\n" body)

#define OPEN_FRAME "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp,-16\nmov %rsp,%rbp\n.cfi_def_cfa_register %rbp\n"
#define CLOSE_FRAME "leave\n.cfi_def_cfa %rsp,8\n.cfi_restore %rbp\n"

/* An exported function that goes wherever the variable `target` points. */
#define JUMP_TO(name, target) ASSEMBLY_FUNCTION(name, "jmp *" target "(%rip)")

/*
 * An export that jumps to whichever definition it is bound to, with its arguments and return
 * address intact.
 */
#define JUMP_THROUGH(name, binding, own)                                                        \
	ASSEMBLY_FUNCTION(name, "cmpq $0," binding "+8(%rip)\njne " own "\n"                    \
				"mov " binding "(%rip),%r11\ntest %r11,%r11\njz 1f\njmp *%r11\n" \
				"1: lea " binding "(%rip),%r11\njmp bind_and_jump")
