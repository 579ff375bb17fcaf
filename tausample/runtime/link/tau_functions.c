/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * libtausample_tau.so gives the linker the names of TAU's API, which the runtime does not export.
 * Each is a jump to the runtime's function. The build lists them in TAU_FUNCTIONS.
 */
#include <stddef.h>

#include "../arch/x86_64.h"

/* Weak, so that a program can link this library before the runtime's. */
const void *tausample_tau_function(const char *name) __attribute__((weak));

static long do_nothing(void)
{
	return 0;
}

#define DEFINE(name)                                                        \
	static __attribute__((used)) const void *target_##name = do_nothing; \
	JUMP_TO(#name, "target_" #name);
#define BIND(name) target_##name = tausample_tau_function(#name) ?: do_nothing;

TAU_FUNCTIONS(DEFINE)

__attribute__((constructor)) static void bind_all(void)
{
	if (tausample_tau_function) {
		TAU_FUNCTIONS(BIND)
	}
}
