/* SPDX-License-Identifier: BSD-3-Clause */
/* The Kokkos Tools interface: regions, kernels and sections, under TAU's names for them. */
#include "runtime.h"

#define GROUP "TAU_KOKKOS"
#define GROUP_BITS 0x80000
#define NEW_VARIABLE "KOKKOS_TOOLS_LIBS="
#define OLD_VARIABLE "KOKKOS_PROFILE_LIBRARY="
/* Kokkos::initialize, as every version has it, and as it is from 3.7 on. */
#define INITIALIZE "_ZN6Kokkos10initializeERiPPc"
#define NEW_INITIALIZE "_ZN6Kokkos10initializeERKNS_22InitializationSettingsE"

/* Before 3.7 Kokkos reads only the old variable; later ones complain if that is set. */
void serve_old_kokkos(char **variables)
{
	static struct draft renamed;
	char **ours = NULL;

	for (; *variables; variables++) {
		if (after_prefix(*variables, OLD_VARIABLE))
			return;
		if (after_prefix(*variables, NEW_VARIABLE))
			ours = variables;
	}
	if (!ours || !is_defined_elsewhere(INITIALIZE) || is_defined_elsewhere(NEW_INITIALIZE))
		return;
	append(&renamed, text_of(OLD_VARIABLE));
	append(&renamed, text_of(after_prefix(*ours, NEW_VARIABLE)));
	*ours = renamed.bytes;
}

/* By default Kokkos waits for the device around every kernel once a tool is loaded. */
EXPORT(void, kokkosp_request_tool_settings, u32 count, bool *needs_fences)
{
	*needs_fences = false;
}

static void begin_kernel(const char *kind, const char *label, u64 *id, struct caller caller)
{
	struct draft draft;

	draft.length = 0;
	append(&draft, text_of(kind));
	struct name *name = timer_name(append(&draft, text_of(label)), GROUP, GROUP_BITS);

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

/* A pop has no name, and must not end some other timer if its region was throttled. */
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
