/* SPDX-License-Identifier: BSD-3-Clause */
/* TAU's allocation classes: sizes that the program reports itself, under names of its own. */
#include "events.h"

#include "../core/trace.h"
#include "../tau/tau.h"

struct direction {
	const char *prefix;
	s64 sign;
};

static const struct direction allocating = {"alloc ", 1}, freeing = {"free ", -1};

/* The open regions are private rows: one for each depth, and one at depth 0 for their number. */
static struct ts_total *region_at(struct thread *thread, const struct direction *direction, u64 depth)
{
	return row_for(thread, TS_KIND_PRIVATE, depth, (u64)direction, NULL);
}

static struct text text_in(const struct name *class)
{
	return (struct text){class->text, class->length};
}

/* Returns an event's name. Its detail is the class's name, by which the collector selects classes. */
static struct name *event_of(struct pieces text, const struct name *class)
{
	return name_from(OTHER_NAME, text, (struct text[]){text_in(class)});
}

static void add_size(struct thread *thread, u64 context, enum ts_memory_value kind, struct name *event, s64 size)
{
	if (event)
		add_memory_value(thread, context, kind, (u64)event, event, size);
	else
		ADD(process.arena->counts.calls_lost, 1);
	u32 name = TRACES && event && kind == TS_MEMORY_CLASS_LIVE ? publish(event) : 0;

	if (name)
		trace_event(thread, TS_TRACE_LEVEL, read_ticks(), (u64)size, name, TS_HEAP);
}

static void record(struct thread *thread, const struct direction *direction, enum ts_memory_value kind,
		   struct name *class, s64 size, u64 outer_regions, struct caller caller)
{
	s64 change = direction->sign * size, live = ADD(class->level, change) + change; /* the class's live bytes */

	if (!is_measuring())
		return;
	u64 context = present_context(thread, caller);

	add_size(thread, context, TS_MEMORY_CLASS_LIVE, event_of(PIECES(text_of("live "), text_in(class)), class), live);
	struct name *event = event_of(PIECES(text_of(direction->prefix), text_in(class)), class);

	add_size(thread, context, kind, event, size);
	/* As in TAU, the regions around it come outermost first. */
	for (u64 depth = 1; event && depth <= outer_regions; depth++) {
		const struct name *outer = (struct name *)region_at(thread, direction, depth)->hook;

		event = event_of(PIECES(text_in(event), text_of(" <= "), text_in(outer)), class);
	}
	if (outer_regions)
		add_size(thread, context, kind, event, size);
}

/* enter_runtime() that also finds the class's name. Returns null if the call is not to be measured. */
static struct thread *enter_class(const char *name, struct name **class, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (thread && (*class = name_for(OTHER_NAME, text_of(name), "")))
		return thread;
	if (thread)
		leave_runtime(thread);
	count_refusal();
	return NULL;
}

static void track(const struct direction *direction, const char *name, size_t size, struct caller caller)
{
	struct name *class;
	struct thread *thread = enter_class(name, &class, caller);

	if (!thread)
		return;
	record(thread, direction, TS_MEMORY_CLASS_IF_LISTED, class, (s64)size, 0, caller);
	leave_runtime(thread);
}

static void start(const struct direction *direction, const char *name, size_t size, bool is_in_parent,
		  struct caller caller)
{
	struct name *class;
	struct thread *thread = enter_class(name, &class, caller);

	if (!thread)
		return;
	struct ts_total *open = region_at(thread, direction, 0);
	struct ts_total *region = open ? region_at(thread, direction, open->calls + 1) : NULL;

	if (region) {
		for (u64 depth = 1; is_in_parent && depth <= open->calls; depth++)
			region_at(thread, direction, depth)->calls += size;
		region->hook = (u64)class, region->calls = size;
		open->calls++;
	}
	leave_runtime(thread);
}

static void stop(const struct direction *direction, const char *name, bool is_recorded, struct caller caller)
{
	struct name *class;
	struct thread *thread = enter_class(name, &class, caller);

	if (!thread)
		return;
	struct ts_total *open = region_at(thread, direction, 0);
	u64 depth = open ? open->calls : 0;

	while (depth && region_at(thread, direction, depth)->hook != (u64)class)
		depth--;
	/* Regions inside it that an exception has left open end with it, unrecorded. */
	if (depth)
		open->calls = depth - 1;
	if (depth && is_recorded)
		record(thread, direction, TS_MEMORY_CLASS, class, (s64)region_at(thread, direction, depth)->calls,
		       depth - 1, caller);
	leave_runtime(thread);
	if (!depth)
		remark(TS_KIND_NEVER_STARTED, class->text);
}

TAU_FUNCTION(void, Tau_track_class_allocation, const char *name, size_t size)
{
	track(&allocating, name, size, CALLER);
}

TAU_FUNCTION(void, Tau_track_class_deallocation, const char *name, size_t size)
{
	track(&freeing, name, size, CALLER);
}

TAU_FUNCTION(void, Tau_start_class_allocation, const char *name, size_t size, int include_in_parent)
{
	start(&allocating, name, size, include_in_parent, CALLER);
}

TAU_FUNCTION(void, Tau_stop_class_allocation, const char *name, int is_recorded)
{
	stop(&allocating, name, is_recorded, CALLER);
}

TAU_FUNCTION(void, Tau_start_class_deallocation, const char *name, size_t size, int include_in_parent)
{
	start(&freeing, name, size, include_in_parent, CALLER);
}

TAU_FUNCTION(void, Tau_stop_class_deallocation, const char *name, int is_recorded)
{
	stop(&freeing, name, is_recorded, CALLER);
}
