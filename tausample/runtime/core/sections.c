/* SPDX-License-Identifier: BSD-3-Clause */
/* Hands the arena's optional sections to their users. */
#include "features.h"

#include <sys/mman.h>

/* Returns the section of one kind, or null if the arena has none. */
static void *find_section(char kind)
{
	for (u32 index = 0; index < TS_MAX_SECTIONS; index++)
		if (process.arena->sections[index].kind == (u64)kind)
			return (char *)process.arena + process.arena->sections[index].offset;
	return NULL;
}

static bool has_user(u64 kind)
{
	for (const struct feature *const *each = features; *each; each++)
		if (kind == (u64)(*each)->letter)
			return true;
	return kind == TS_TRACE_SECTION;
}

/* A section can have gigabytes, which mlockall would fill if they were accessible. */
static void protect_unused_sections(void)
{
	for (u32 index = 0; index < TS_MAX_SECTIONS; index++) {
		const struct ts_section *section = &process.arena->sections[index];

		if (section->kind && !has_user(section->kind))
			system_call(SYS_mprotect, (long)process.arena + (long)section->offset, (long)section->size,
				    PROT_NONE, 0, 0);
	}
}

void attach_sections(void)
{
	edge_hook *next_hook = process.edge_hooks;

	process.trace = find_section(TS_TRACE_SECTION);
	for (const struct feature *const *each = features; *each; each++) {
		void *section = find_section((*each)->letter);

		if ((*each)->attach)
			(*each)->attach(section);
		if (section && (*each)->on_timer_edge)
			*next_hook++ = (*each)->on_timer_edge;
	}
	*next_hook = NULL;
	protect_unused_sections();
}
