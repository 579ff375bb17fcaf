/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A wrapper of mlockall that locks only the program's memory. The kernel would fill all the room
 * that the runtime has set aside, and count it against the program's limit.
 */
#include "../redirect/redirect.h"

#include "guest.h"

#include <sys/mman.h>
#include <sys/resource.h>

#pragma weak __errno_location

#define LOCK_ON_FAULT 1 /* MLOCK_ONFAULT */

extern char __ehdr_start[], _end[];

/* What to do with each of the program's ranges: only count its bytes, or lock it too. */
struct locking {
	bool only_counts;
	int flags; /* for mlock2 */
	u64 bytes;
};

/* Returns the lowest part of `range` that is the runtime's; if there is none, an empty range at its end. */
static struct range runtime_range_in(struct range range)
{
	struct range found = {range.end, range.end};

	for (int index = -1; index < MOST_LARGE_MAPPINGS; index++) {
		struct range own = index < 0 ? (struct range){(u64)__ehdr_start, (u64)_end} : large_mappings[index];

		own.end = (own.end + PAGE_BYTES - 1) & -PAGE_BYTES;
		if (own.start && own.end > range.start && own.start < found.start)
			found = own;
	}
	found.start = found.start < range.start ? range.start : found.start;
	found.end = found.end > range.end ? range.end : found.end;
	return found;
}

/* Locks the program's part of a mapping. Like mlockall, this ignores memory that cannot be filled. */
static void lock_mapping(struct range mapping, struct locking *locking)
{
	while (mapping.start < mapping.end) {
		struct range own = runtime_range_in(mapping);

		locking->bytes += own.start - mapping.start;
		if (!locking->only_counts && own.start > mapping.start)
			system_call(SYS_mlock2, (long)mapping.start, (long)(own.start - mapping.start), locking->flags, 0, 0);
		if (!locking->only_counts && own.end > own.start)
			system_call(SYS_munlock, (long)own.start, (long)(own.end - own.start), 0, 0, 0);
		mapping.start = own.end;
	}
}

static u64 read_address(struct proc_file *maps)
{
	u64 address = 0;

	for (char digit; (digit = next_byte(maps)) >= '0';)
		address = 16 * address + (u64)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
	return address;
}

static bool lock_mappings(struct locking *locking)
{
	struct proc_file maps;

	if (!open_proc_file(&maps, "/proc/self/maps"))
		return false;
	for (;;) {
		struct range mapping;

		mapping.start = read_address(&maps);
		if (!(mapping.end = read_address(&maps)))
			break;
		if ((s64)mapping.start >= 0) /* [vsyscall] is none of the process's */
			lock_mapping(mapping, locking);
		for (char byte = ' '; byte && byte != '\n';)
			byte = next_byte(&maps);
	}
	close_proc_file(&maps);
	return true;
}

static bool is_within_limit(u64 bytes)
{
	struct rlimit limit = {0, 0};

	system_call(SYS_prlimit64, 0, RLIMIT_MEMLOCK, 0, (long)&limit, 0);
	return bytes <= limit.rlim_cur;
}

static FORWARDS int lock_all(int flags)
{
	int (*real)(int) = take_target(), old_errno = errno;
	struct locking trial = {.only_counts = true};

	if (!(flags & MCL_CURRENT) || !may_make_system_calls() || !lock_mappings(&trial))
		return real(flags);
	/* This fills nothing, and has the kernel check the flags and the privilege. */
	if (real(flags | MCL_ONFAULT) && !(errno == ENOMEM && is_within_limit(trial.bytes)))
		return -1;
	lock_mappings(&(struct locking){.flags = flags & MCL_ONFAULT ? LOCK_ON_FAULT : 0});
	errno = old_errno;
	return flags & MCL_FUTURE ? real(flags & ~MCL_CURRENT) : 0;
}

static const void *wrapper_for(const char *name)
{
	return is_same_text(name, "mlockall") ? lock_all : NULL;
}

/*
 * Only the C library's is wrapped. A sanitizer's mlockall does nothing, as its shadow memory must
 * not be filled.
 */
static bool is_c_library(const struct link_map *definer, const char *name)
{
	return symbol_in(definer, "__libc_start_main");
}

const struct family mlockall_family = {.wrapper_for = wrapper_for, .accepts = is_c_library};
