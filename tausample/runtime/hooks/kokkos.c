/* SPDX-License-Identifier: BSD-3-Clause */
/* The Kokkos Tools interface: regions, kernels and sections, under TAU's names for them. */
#include "../core/exports.h"

#define GROUP "TAU_KOKKOS"
#define GROUP_BITS 0x80000

/* By default Kokkos waits for the device around every kernel once a tool is loaded. */
EXPORT(void, kokkosp_request_tool_settings, u32 count, bool *needs_fences)
{
	*needs_fences = false;
}

static void begin_kernel(const char *kind, const char *label, u64 *id, struct caller caller)
{
	struct name *name = timer_from(PIECES(text_of(kind), text_of(label)), GROUP, GROUP_BITS);

	*id = (u64)name;
	start_timer(name, caller);
}

EXPORT(void, kokkosp_begin_parallel_for, const char *label, u32 device, u64 *id)
{
	begin_kernel("Kokkos::parallel_for ", label, id, CALLER);
}

EXPORT(void, kokkosp_begin_parallel_reduce, const char *label, u32 device, u64 *id)
{
	begin_kernel("Kokkos::parallel_reduce ", label, id, CALLER);
}

EXPORT(void, kokkosp_begin_parallel_scan, const char *label, u32 device, u64 *id)
{
	begin_kernel("Kokkos::parallel_scan ", label, id, CALLER);
}

EXPORT(void, kokkosp_end_parallel_for, void *id)
{
	stop_timer(as_name(id), CALLER);
}

EXPORT(void, kokkosp_end_parallel_reduce, void *id)
{
	stop_timer(as_name(id), CALLER);
}

EXPORT(void, kokkosp_end_parallel_scan, void *id)
{
	stop_timer(as_name(id), CALLER);
}

/*
 * Returns the private row that holds the name of the open region at a depth. A pop has no name, and
 * must not end some other timer if its region was throttled.
 */
static struct ts_total *region_at(struct thread *thread, u32 depth)
{
	return row_for(thread, TS_KIND_PRIVATE, TS_OVERFLOW_CONTEXT, depth, NULL);
}

EXPORT(void, kokkosp_push_profile_region, const char *label)
{
	struct name *name = timer_name(text_of(label), GROUP "|TAU_PHASE", GROUP_BITS);
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return;
	struct ts_total *region = region_at(thread, thread->kokkos_regions++);

	if (region)
		region->hook = (u64)name;
	leave_runtime(thread);
	if (region)
		start_timer(name, CALLER);
}

EXPORT(void, kokkosp_pop_profile_region, void)
{
	struct thread *thread = enter_runtime(RETURN_ADDRESS_PLACE);

	if (!thread)
		return;
	struct ts_total *region = thread->kokkos_regions ? region_at(thread, --thread->kokkos_regions) : NULL;

	leave_runtime(thread);
	if (region)
		stop_timer(as_name((void *)region->hook), CALLER);
}

EXPORT(void, kokkosp_create_profile_section, const char *label, u32 *id)
{
	struct name *name = timer_name(text_of(label), GROUP, GROUP_BITS);

	*id = name ? (u32)((char *)name - name_memory) : TS_NAME_BYTES;
}

EXPORT(void, kokkosp_start_profile_section, u32 id)
{
	start_timer(as_name((void *)((u64)name_memory + id)), CALLER);
}

EXPORT(void, kokkosp_stop_profile_section, u32 id)
{
	stop_timer(as_name((void *)((u64)name_memory + id)), CALLER);
}

EXPORT(void, kokkosp_profile_event, const char *label)
{
	trigger(name_for(CONTEXT_EVENT_NAME, text_of(label), ""), 1, CALLER);
}

EXPORT(void, kokkosp_declare_metadata, const char *key, const char *value)
{
	set_metadata(text_of(key), text_of(value));
}
