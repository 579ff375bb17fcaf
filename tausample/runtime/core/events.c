/* SPDX-License-Identifier: BSD-3-Clause */
/* What a program records besides time: events, metadata, and remarks for the run summary. */
#include "runtime.h"

#include "trace.h"

/* The collector knows a note by this group. */
#define NOTE_GROUP "TAUSAMPLE_NOTE"

static __attribute__((noinline)) void add_value(struct ts_total *row, double value)
{
	if (!row->calls)
		row->first = row->min = row->max = value;
	double distance = value - row->first;

	row->sum += distance;
	row->squares += distance * distance;
	row->min = value < row->min ? value : row->min;
	row->max = value > row->max ? value : row->max;
	STORE(row->calls, row->calls + 1);
}

INLINE u64 bits_of(double value)
{
	u64 bits;

	__builtin_memcpy(&bits, &value, sizeof(bits));
	return bits;
}

/* Returns whether a value is finite, and far enough below the largest that sums of squares stay finite. */
static bool is_usable(double value)
{
	return (bits_of(value) >> 52 & 0x7ff) < 1023 + 460;
}

void trigger(struct name *event, double value, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return count_refusal();
	if (!is_measuring()) {
		/* paused */
	} else if (!event) {
		ADD(process.arena->counts.calls_lost, 1);
	} else if (!is_usable(value)) {
		ADD(process.arena->counts.values_not_finite, 1);
	} else {
		u32 kind = event->kind == CONTEXT_EVENT_NAME ? TS_KIND_CONTEXT_EVENT : TS_KIND_EVENT;
		struct ts_total *row = row_for(thread, kind, present_context(thread, caller), (u64)event, event);
		unsigned saved = hide_float_exceptions();

		if (row)
			add_value(row, value);
		restore_float_exceptions(saved);
		if (TRACES && row)
			trace_event(thread, TS_TRACE_EVENT, read_ticks(), bits_of(value), row->name, 0);
	}
	leave_runtime(thread);
}

static void count_name(u32 kind, struct name *name)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return;
	struct ts_total *row = name ? row_for(thread, kind, 0, (u64)name, name) : NULL;

	if (!name)
		ADD(process.arena->counts.calls_lost, 1);
	if (row) {
		row->elapsed = 2 * read_ticks(); /* of several values for one key, the last holds */
		STORE(row->calls, row->calls + 1);
	}
	leave_runtime(thread);
}

void set_metadata(struct text key, struct text value)
{
	count_name(TS_KIND_METADATA, name_from(OTHER_NAME, PIECES(key), &value));
}

void remark(u32 kind, const char *text)
{
	count_name(kind, name_for(OTHER_NAME, text_of(text), ""));
}

void note(const char *code)
{
	struct name *name = timer_name(text_of(code), NOTE_GROUP, 0);
	struct thread *thread = name ? enter_runtime(RETURN_ADDRESS_PLACE) : NULL;

	if (!thread)
		return;
	row_for(thread, TS_KIND_FLAT, TS_OVERFLOW_CONTEXT, (u64)name, name);
	leave_runtime(thread);
}
