/* SPDX-License-Identifier: BSD-3-Clause */
/* All that the runtime knows about x86-64. */
#pragma once

#define PAGE_BYTES 4096
#define REGISTER_ARGUMENTS 6
#define STACK_ARGUMENTS 9 /* that a wrapper passes on */
#define FORWARDED_BYTES 944
#define holds_address(relocation) ((relocation) == R_X86_64_GLOB_DAT || (relocation) == R_X86_64_64)

/* Returns the kernel's result, which is -errno on failure. */
static inline long system_call6(long number, long a, long b, long c, long d, long e, long f)
{
	register long fourth __asm__("r10") = d, fifth __asm__("r8") = e, sixth __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
			 : "rcx", "r11", "memory");
	return number;
}

static inline long system_call(long number, long a, long b, long c, long d, long e)
{
	return system_call6(number, a, b, c, d, e, 0);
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

#define ASSEMBLY_FUNCTION(name, body)                                                    \
	__asm__(".pushsection .text\n.p2align 4\n.globl " name "\n.type " name ",@function\n" \
		name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " name ",.-" name     \
		"\n.popsection")

/* A jump leaves the arguments and the return address as they are, whoever is bound. */
#define JUMP_THROUGH(name, binding, own)                                                        \
	ASSEMBLY_FUNCTION(name, "cmpq $0," binding "+8(%rip)\njne " own "\n"                    \
				"mov " binding "(%rip),%r11\ntest %r11,%r11\njz 1f\njmp *%r11\n" \
				"1: lea " binding "(%rip),%r11\njmp bind_and_jump")

/* The present instruction, and by DWARF's numbers the registers that a stack walk starts from. */
#define CAPTURE_REGISTERS(pc, registers) \
	__asm__ volatile("mov %%rbp,6*8(%1)\nmov %%rsp,7*8(%1)\nlea 0(%%rip),%0" : "=a"(pc) : "d"(registers) : "memory")

#define IS_IMPORT_SLOT(relocation) ((relocation) == R_X86_64_JUMP_SLOT || (relocation) == R_X86_64_GLOB_DAT)

/* Each stub stores the first of its two words of `table` in `target`, and jumps to the second. */
#define STUB_BYTES 16
#define DETOUR_STUBS(name, count, table, target)                                               \
	ASSEMBLY_FUNCTION(name, ".hidden " name "\n.set .Lstub,0\n.rept " count "\n"           \
				"lea " table "+.Lstub*16(%rip),%r11\njmp 1f\n.p2align 4\n"     \
				".set .Lstub,.Lstub+1\n.endr\n"                                \
				"1: mov " target "@gottpoff(%rip),%r10\nmov (%r11),%rax\n"     \
				"mov %rax,%fs:(%r10)\njmp *8(%r11)")
