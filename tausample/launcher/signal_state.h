/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Tells a Python that is about to start which signals were ignored and blocked: CPython overwrites
 * SIGPIPE and SIGXFSZ before any script runs. sampler/system/inherited.py reads the variable.
 * The including file declares system_call().
 */
#pragma once

#include <signal.h>
#include <sys/syscall.h>

/* Its value is PID,IGNORED,BLOCKED and optionally a descriptor, all in hexadecimal. */
#define INHERITED_VARIABLE "TAUSAMPLE_INHERITED="
#define INHERITED_BYTES (sizeof(INHERITED_VARIABLE) + 4 * sizeof("0123456789abcdef,"))

/* Returns where the closing null is. */
static inline char *append_text(char *at, const char *text)
{
	while ((*at = *text++))
		at++;
	return at;
}

static inline char *append_hex(char *at, unsigned long number)
{
	for (int shift = 60; shift >= 0; shift -= 4)
		*at++ = "0123456789abcdef"[number >> shift & 15];
	*at = 0;
	return at;
}

static inline unsigned long ignored_signals(void)
{
	unsigned long ignored = 0, action[4]; /* the kernel's struct, which begins with the handler */

	for (int number = 1; number <= 64; number++)
		if (!system_call(SYS_rt_sigaction, number, 0, (long)action, sizeof(ignored), 0) &&
		    action[0] == (unsigned long)SIG_IGN)
			ignored |= 1UL << (number - 1);
	return ignored;
}

/* Python would answer a Ctrl-C during its start with a traceback. Returns the earlier mask. */
static inline unsigned long block_ctrl_c(void)
{
	unsigned long ctrl_c = 1UL << (SIGINT - 1), before = 0;

	system_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&ctrl_c, (long)&before, sizeof(before), 0);
	return before;
}

/* Writes the variable. Returns where the closing null is. */
static inline char *describe_signals(char *at, unsigned long blocked)
{
	at = append_hex(append_text(at, INHERITED_VARIABLE), system_call(SYS_getpid, 0, 0, 0, 0, 0));
	at = append_hex(append_text(at, ","), ignored_signals());
	return append_hex(append_text(at, ","), blocked);
}
