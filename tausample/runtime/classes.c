/* SPDX-License-Identifier: BSD-3-Clause */
/* TAU's allocation classes: sizes that the program reports itself, under names of its own. */
#include "memory_events.h"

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

/* The collector picks by the class's own name, which is the event's detail. */
static void add_size(struct thread *thread, u64 context, enum ts_memory_value kind, const struct draft *text,
		     const struct name *class, s64 size)
{
	struct name *event = name_for(OTHER_NAME, (struct text){text->bytes, text->length}, class->text);

	if (event)
		add_memory_value(thread, context, kind, (u64)event, event, size);
	else
		ADD(process.arena->counts.calls_lost, 1);
	if (TRACES && event && kind == TS_MEMORY_CLASS_LIVE)
		trace_event(thread, TS_TRACE_CLASS, read_ticks(), (u64)size, publish(event), 0);
}

static void start_text(struct draft *text, const char *prefix, const struct name *class)
{
	text->length = 0;
	append(text, text_of(prefix));
	append(text, text_in(class));
}

static void record(struct thread *thread, const struct direction *direction, enum ts_memory_value kind,
		   struct name *class, s64 size, u64 outer_regions, struct caller caller)
{
	s64 change = direction->sign * size, live = ADD(class->live_bytes, change) + change;
	struct draft text;

	if (!is_measuring())
		return;
	u64 context = present_context(thread, caller);

	start_text(&text, "live ", class);
	add_size(thread, context, TS_MEMORY_CLASS_LIVE, &text, class, live);
	start_text(&text, direction->prefix, class);
	add_size(thread, context, kind, &text, class, size);
	/* As in TAU, the regions around it come outermost first. */
	for (u64 depth = 1; depth <= outer_regions; depth++) {
		append(&text, text_of(" <= "));
		append(&text, text_in((struct name *)region_at(thread, direction, depth)->hook));
	}
	if (outer_regions)
		add_size(thread, context, kind, &text, class, size);
}

/* Null if the call is not to be measured. Otherwise leave_runtime() must follow. */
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

EXPORT(void, Tau_track_class_allocation, const char *name, size_t size)
{
	track(&allocating, name, size, CALLER);
}

EXPORT(void, Tau_track_class_deallocation, const char *name, size_t size)
{
	track(&freeing, name, size, CALLER);
}

EXPORT(void, Tau_start_class_allocation, const char *name, size_t size, int include_in_parent)
{
	start(&allocating, name, size, include_in_parent, CALLER);
}

EXPORT(void, Tau_stop_class_allocation, const char *name, int is_recorded)
{
	stop(&allocating, name, is_recorded, CALLER);
}

EXPORT(void, Tau_start_class_deallocation, const char *name, size_t size, int include_in_parent)
{
	start(&freeing, name, size, include_in_parent, CALLER);
}

EXPORT(void, Tau_stop_class_deallocation, const char *name, int is_recorded)
{
	stop(&freeing, name, is_recorded, CALLER);
}
