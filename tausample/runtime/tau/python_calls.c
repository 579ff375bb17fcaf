/* SPDX-License-Identifier: BSD-3-Clause */
/* What the modules in ../tau-python need beside TAU's own functions. */
#include "tau.h"

/* A timer in one context. */
struct python_row {
	u64 context, parent;
	const char *name; /* null for a function that the compiler has instrumented */
	u64 calls, ticks;
};

TAU_FUNCTION(void, Tau_python_lacks, const char *call)
{
	remark(TS_KIND_UNSUPPORTED, call);
}

/* Returns the clock of the rows' ticks, or 0 if the process is not measured. */
TAU_FUNCTION(u64, Tau_python_ticks, void)
{
	return connect_process() ? read_ticks() : 0;
}

/* Copies the calling thread's timers, with open ones' time until now. Returns how many it has. */
TAU_FUNCTION(u64, Tau_python_rows, struct python_row *rows, u64 room)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return 0;
	const struct ts_arena *arena = process.arena;
	u32 owner = (u32)(thread->entry - arena->entries + 1);
	u64 now = read_clock().measured, count = 0;

	for (u32 page = 1; page < LOAD(arena->counts.pages); page++) {
		const struct ts_total *first = arena->pages[page].rows;

		if (LOAD(arena->owners[page]) != owner)
			continue;
		for (const struct ts_total *row = first; row < first + TS_ROWS_IN_PAGE; row++) {
			if (row->kind != TS_KIND_TIMER || count++ >= room)
				continue;
			u64 elapsed = row->elapsed & 1 ? row->elapsed + 2 * now - 1 : row->elapsed;

			rows[count - 1] = (struct python_row){row->frame.context, row->parent,
							      row->name ? arena->names + row->name : NULL,
							      row->calls, elapsed / 2};
		}
	}
	leave_runtime(thread);
	return count;
}
