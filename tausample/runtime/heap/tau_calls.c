/* SPDX-License-Identifier: BSD-3-Clause */
/* TAU's calls that ask for readings of memory, for C and Fortran. */
#include "../guest/guest.h"

#include "../tau/tau.h"
#include "events.h"

static bool takes_readings = true;

/*
 * Records the bytes in use, if `is_reading`. Without --memory there is no heap to read, and the run
 * summary names the function.
 */
static void use_heap(const char *function, bool is_reading, struct caller caller)
{
	struct thread *thread = enter_runtime(caller.sp);

	if (!thread)
		return;
	struct ts_heap *heap = process_heap();
	struct name *name = heap ? NULL : name_for(OTHER_NAME, text_of(function), "");

	if (name)
		add_memory_value(thread, TS_ROOT_CONTEXT, TS_MEMORY_NOT_TRACKED, (u64)name, name, 0);
	else if (heap && is_reading && is_measuring())
		add_in_use(thread, heap, present_context(thread, caller), LOAD(heap->in_use));
	leave_runtime(thread);
}

static void trigger_field(const char *field, const char *event, struct caller caller)
{
	struct name *name = name_for(CONTEXT_EVENT_NAME, text_of(event), "");
	s64 kilobytes = name ? status_field(field) : -1;

	if (kilobytes >= 0)
		trigger(name, (double)kilobytes, caller);
}

static void read_footprint(struct caller caller)
{
	trigger_field("\nVmRSS:", "Memory Footprint (VmRSS) (KB)", caller);
	trigger_field("\nVmHWM:", "Peak Memory Usage Resident Set Size (VmHWM) (KB)", caller);
}

/* --memory follows every change of the heap, which is all that these four ask for. */
TAU_FUNCTION(void, Tau_track_memory, void)
{
	use_heap("Tau_track_memory", false, CALLER);
}

TAU_FUNCTION(void, tau_track_memory_, void)
{
	use_heap("tau_track_memory", false, CALLER);
}

TAU_FUNCTION(void, tau_alloc_, void)
{
	use_heap("tau_alloc", false, CALLER);
}

TAU_FUNCTION(void, tau_dealloc_, void)
{
	use_heap("tau_dealloc", false, CALLER);
}

TAU_FUNCTION(void, Tau_track_memory_here, void)
{
	use_heap("Tau_track_memory_here", takes_readings, CALLER);
}

TAU_FUNCTION(void, tau_track_memory_here_, void)
{
	use_heap("tau_track_memory_here", takes_readings, CALLER);
}

TAU_FUNCTION(void, Tau_enable_tracking_memory, void)
{
	takes_readings = true;
}

TAU_FUNCTION(void, tau_enable_tracking_memory_, void)
{
	takes_readings = true;
}

TAU_FUNCTION(void, Tau_disable_tracking_memory, void)
{
	takes_readings = false;
}

TAU_FUNCTION(void, tau_disable_tracking_memory_, void)
{
	takes_readings = false;
}

TAU_FUNCTION(void, Tau_track_memory_rss_and_hwm_here, void)
{
	read_footprint(CALLER);
}

TAU_FUNCTION(void, tau_track_memory_footprint_here_, void)
{
	read_footprint(CALLER);
}
