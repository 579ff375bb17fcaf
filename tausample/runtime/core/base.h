/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The macros, system calls and string functions that the runtime has in place of a C library.
 * The runtime runs before the C library is initialised, inside signal handlers, and in glibc and
 * musl programs alike. So it takes no lock that a call could wait on (unless the intercepted
 * function has locks itself), allocates nothing with malloc, and makes its own system calls, which
 * also leaves errno alone.
 */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "../abi/arena.h"
#include "../arch/x86_64.h"

extern char **environ __attribute__((weak));

#pragma GCC visibility push(hidden)

#define PUBLIC __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define RARE __attribute__((noinline, cold))
/* For a function that reads other functions' stack frames, which AddressSanitizer would report. */
#define READS_FRAMES __attribute__((no_sanitize("address")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)
#define CLAIM(place, old, new) __sync_bool_compare_and_swap(&(place), old, new)
#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

/* Set by guest/sandboxes.c. From then on, the runtime's system calls fail without being made. */
extern bool is_sandboxed;

static inline long system_call6(long number, long a, long b, long c, long d, long e, long f)
{
	return UNLIKELY(LOAD(is_sandboxed)) ? -EPERM : enter_kernel(number, a, b, c, d, e, f);
}

static inline long system_call(long number, long a, long b, long c, long d, long e)
{
	return system_call6(number, a, b, c, d, e, 0);
}

/*
 * Returns whether a word can be read without a fault. rt_sigprocmask copies the set before it looks
 * at the invalid command, so it fails with EFAULT or with EINVAL.
 */
INLINE bool is_readable(const u64 *word)
{
	return system_call(SYS_rt_sigprocmask, -1, (long)word, 0, sizeof(*word), 0) == -EINVAL;
}

/* Returns the rest of `text` after `prefix`, or null if it does not begin with that. */
INLINE const char *after_prefix(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return NULL;
	return text;
}

/* As strcmp. */
INLINE int compare_texts(const char *text, const char *other)
{
	while (*text && *text == *other)
		text++, other++;
	return (unsigned char)*text - (unsigned char)*other;
}

INLINE bool is_same_text(const char *text, const char *other)
{
	return !compare_texts(text, other);
}
