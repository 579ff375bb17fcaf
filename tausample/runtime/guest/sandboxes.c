/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A seccomp filter may kill a process for any system call that the program itself would not make,
 * and cannot be read. So the runtime makes none in a process that has a filter of its own.
 */
#include "../redirect/redirect.h"

#include "guest.h"

#include <linux/prctl.h>
#include <linux/seccomp.h>

bool is_sandboxed;

/* This makes only the system calls that the loader needs too. Where /proc is closed, a sandbox is likely. */
static bool is_outside_sandbox(bool may_lack_descriptors)
{
	if (LOAD(is_sandboxed))
		return false;
	s64 filters = status_field("\nSeccomp_filters:");

	if (may_lack_descriptors && (filters == -EMFILE || filters == -ENFILE))
		return true;
	/* Before Linux 5.9 there is only the mode, which the collector has then read too. */
	if (filters < 0)
		filters = status_field("\nSeccomp:");
	if (filters > asked.filters || (filters < 0 && status_field("\nTgid:") < 0))
		STORE(is_sandboxed, true);
	return !LOAD(is_sandboxed);
}

bool may_make_system_calls(void)
{
	return is_outside_sandbox(false);
}

bool may_still_make_system_calls(void)
{
	return is_outside_sandbox(true);
}

static void *entry_for_sandbox_if(bool enters_one)
{
	if (enters_one && LOAD(process.arena_epoch) && !LOAD(is_sandboxed))
		note("libtausample.sandbox");
	if (enters_one)
		STORE(is_sandboxed, true);
	return pass_on;
}

static void *entry_for_prctl(const u64 *arguments, const void *caller)
{
	return entry_for_sandbox_if((int)arguments[0] == PR_SET_SECCOMP);
}

/* libseccomp first tries which flags the kernel has, with no filter. */
static void *entry_for_syscall(const u64 *arguments, const void *caller)
{
	bool is_strict = (u32)arguments[1] == SECCOMP_SET_MODE_STRICT && !(u32)arguments[2];
	bool has_filter = (u32)arguments[1] == SECCOMP_SET_MODE_FILTER && arguments[3];

	if ((int)arguments[0] == SYS_prctl)
		return entry_for_prctl(arguments + 1, caller);
	return entry_for_sandbox_if((int)arguments[0] == SYS_seccomp && (is_strict || has_filter));
}

/* These two families only watch the calls, so their wrapper is never called. */
static const void *prctl_wrapper_for(const char *name)
{
	return is_same_text(name, "prctl") ? pass_on : NULL;
}

static const void *syscall_wrapper_for(const char *name)
{
	return is_same_text(name, "syscall") ? pass_on : NULL;
}

const struct family prctl_family = {.wrapper_for = prctl_wrapper_for, .entry_for_call = entry_for_prctl};
const struct family syscall_family = {.wrapper_for = syscall_wrapper_for, .entry_for_call = entry_for_syscall};
