/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The process's part in the row of other I/O, which is what /proc/PID/io has beyond the wrapped
 * calls. It says how much of that file is our own reading. And it reads the file as it exits, since
 * an ordinary user's collector cannot once it has.
 */
#include "io.h"

#include "../guest/guest.h"

/* How much of a library's start the loader reads. It maps the rest. */
#define HEADER_BYTES (&_r_debug ? 832 : 960) /* glibc, musl */

/* Our own reads from before there was an arena. A forked child's totals start at 0, so they have an owner. */
static struct {
	u64 bytes;
	u32 pid;
} early;

static u64 *early_bytes(void)
{
	if (early.pid != process.pid)
		early.bytes = 0, early.pid = process.pid;
	return &early.bytes;
}

void count_own_read(u64 bytes)
{
	struct ts_io_counts *counts = io_counts();

	if (is_requested(TS_IO))
		ADD(*(counts ? &counts->own_reads : early_bytes()), bytes);
}

void count_loading_of_runtime(void)
{
	for (const struct link_map *object = first_object(); object; object = object->l_next)
		if (is_part_of_runtime(object))
			count_own_read(HEADER_BYTES);
}

void publish_own_reads(struct ts_io_counts *counts)
{
	ADD(counts->own_reads, __atomic_exchange_n(early_bytes(), 0, __ATOMIC_RELAXED));
}

/* Reads the first two lines, rchar and wchar. */
static bool read_totals(s64 *totals)
{
	struct proc_file file;
	char byte = 0;

	if (!open_proc_file(&file, "/proc/self/io"))
		return false;
	for (int line = 0; line < 2; line++)
		while ((byte = next_byte(&file)) && byte != '\n')
			if (byte >= '0' && byte <= '9')
				totals[line] = 10 * totals[line] + (byte - '0');
	close_proc_file(&file);
	return byte;
}

/*
 * Streams are flushed later than this, which is why a difference is left and not the totals. A forked
 * child that has no arena leaves its totals to its parent, which gets them from the kernel.
 */
__attribute__((destructor)) static void leave_totals(void)
{
	if (!is_requested(TS_IO) || !(io_counts() || *early_bytes()))
		return;
	count_deferred(RETURN_ADDRESS_PLACE);
	if (!may_still_make_system_calls() || is_child_of_vfork())
		return;
	if (!io_counts())
		prepare_counting(RETURN_ADDRESS_PLACE);
	struct ts_io_counts *counts = io_counts();
	s64 rest[2] = {0, 0};

	if (!counts)
		return;
	u64 own_reads = LOAD(counts->own_reads);

	if (!read_totals(rest))
		return;
	rest[TS_IO_READ] -= (s64)own_reads;
	for (enum ts_io_direction direction = TS_IO_READ; direction <= TS_IO_WRITE; direction++) {
		for (u32 entry = 0; entry < LOAD(process.arena->counts.entries); entry++)
			rest[direction] -= (s64)LOAD(counts->entries[entry].bytes[direction]);
		counts->rest_at_exit[direction] = rest[direction];
	}
	STORE(counts->has_exited, 1);
}

/* For the ways to exit that run no destructors. */
static FORWARDS void wrap_exit(int status)
{
	void (*real)(int) = take_target();

	leave_totals();
	real(status);
}

const void *exit_wrapper_for(const char *name)
{
	static const struct named_wrapper wrappers[] = {
		{"_exit", wrap_exit},
		{"_Exit", wrap_exit},
		{"quick_exit", wrap_exit},
	};

	return wrapper_among(wrappers, COUNT_OF(wrappers), name);
}
