/* SPDX-License-Identifier: BSD-3-Clause */
/* TAU's calls that ask for readings of memory, for C and Fortran. */
#include "memory_events.h"

#include <fcntl.h>

static bool takes_readings = true;

/* Without --memory there is no heap to read, and the receipt names the call. */
static void use_heap(const char *function, bool is_reading, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	struct ts_heap *heap = own_heap();
	struct name *name = heap ? NULL : name_for(OTHER_NAME, text_of(function), "");

	if (name)
		add_memory_value(thread, TS_ROOT_CONTEXT, TS_MEMORY_NOT_TRACKED, (u64)name, name, 0);
	else if (heap && is_reading && is_measuring())
		add_in_use(thread, heap, present_context(thread, caller), LOAD(heap->in_use));
	leave_runtime(thread);
}

static void trigger_field(const char *status, const char *field, const char *event, struct caller caller)
{
	const char *value = NULL;
	u64 kilobytes = 0;

	while (*status && !(value = after_prefix(status++, field)))
		;
	if (!value)
		return;
	for (; *value && *value != '\n'; value++)
		if (*value >= '0' && *value <= '9')
			kilobytes = 10 * kilobytes + (u64)(*value - '0');
	trigger(name_for(CONTEXT_EVENT_NAME, text_of(event), ""), (double)(s64)kilobytes, caller);
}

static void read_footprint(struct caller caller)
{
	char status[PAGE_BYTES];
	long fd = has_collector() ? system_call(SYS_openat, AT_FDCWD, (long)"/proc/thread-self/status",
						O_RDONLY | O_CLOEXEC, 0, 0) : -1;

	if (fd < 0)
		return;
	long length = system_call(SYS_read, fd, (long)status, sizeof(status) - 1, 0, 0);

	system_call(SYS_close, fd, 0, 0, 0, 0);
	status[length < 0 ? 0 : length] = 0;
	trigger_field(status, "\nVmRSS:", "Memory Footprint (VmRSS) (KB)", caller);
	trigger_field(status, "\nVmHWM:", "Peak Memory Usage Resident Set Size (VmHWM) (KB)", caller);
}

/* --memory follows every change of the heap, which is all that these four ask for. */
EXPORT(void, Tau_track_memory, void)
{
	use_heap("Tau_track_memory", false, CALLER);
}

EXPORT(void, tau_track_memory_, void)
{
	use_heap("tau_track_memory", false, CALLER);
}

EXPORT(void, tau_alloc_, void)
{
	use_heap("tau_alloc", false, CALLER);
}

EXPORT(void, tau_dealloc_, void)
{
	use_heap("tau_dealloc", false, CALLER);
}

EXPORT(void, Tau_track_memory_here, void)
{
	use_heap("Tau_track_memory_here", takes_readings, CALLER);
}

EXPORT(void, tau_track_memory_here_, void)
{
	use_heap("tau_track_memory_here", takes_readings, CALLER);
}

EXPORT(void, Tau_enable_tracking_memory, void)
{
	takes_readings = true;
}

EXPORT(void, tau_enable_tracking_memory_, void)
{
	takes_readings = true;
}

EXPORT(void, Tau_disable_tracking_memory, void)
{
	takes_readings = false;
}

EXPORT(void, tau_disable_tracking_memory_, void)
{
	takes_readings = false;
}

EXPORT(void, Tau_track_memory_rss_and_hwm_here, void)
{
	read_footprint(CALLER);
}

EXPORT(void, tau_track_memory_footprint_here_, void)
{
	read_footprint(CALLER);
}
