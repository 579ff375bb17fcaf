/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Names the runtime to Kokkos as its tool, unless the user names another. Kokkos aborts if two
 * settings differ, and a job may set one at any point. So no variable is set: Kokkos's own getenv is
 * answered instead.
 */
#include "../redirect/redirect.h"

#include "constants.h"
#include "kokkos.h"

/* Before 3.7 Kokkos reads only the old variable; later ones complain if that is set. */
#define NEW_VARIABLE "KOKKOS_TOOLS_LIBS"
#define OLD_VARIABLE "KOKKOS_PROFILE_LIBRARY"
/* A Kokkos that was built without libdl cannot load a tool, and would print this of ours. */
#define WITHOUT_TOOLS "ignored because kokkos-tools is disabled."

static bool has_tool_option;

void note_kokkos_options(int argc, char **argv)
{
	for (int index = 1; index < argc; index++)
		has_tool_option |= !!after_prefix(argv[index], "--kokkos-tools-lib");
}

INLINE const char *answer(const char *name, const char *answered, const char *other)
{
	const char *(*real)(const char *) = take_target(), *value = real(name);

	if ((value && *value) || !is_same_text(name, answered) || real(other) || has_tool_option)
		return value;
	return object_at((u64)&has_tool_option)->l_name;
}

static FORWARDS const char *answer_new(const char *name)
{
	return answer(name, NEW_VARIABLE, OLD_VARIABLE);
}

static FORWARDS const char *answer_old(const char *name)
{
	return answer(name, OLD_VARIABLE, NEW_VARIABLE);
}

static const void *new_wrapper_for(const char *name)
{
	return is_same_text(name, "getenv") ? answer_new : NULL;
}

static const void *old_wrapper_for(const char *name)
{
	return is_same_text(name, "getenv") ? answer_old : NULL;
}

/* Kokkos is often linked statically, and then has no symbol to be known by. */
const struct family *kokkos_family_for(const struct link_map *object)
{
	static const struct family new_kokkos = {.wrapper_for = new_wrapper_for};
	static const struct family old_kokkos = {.wrapper_for = old_wrapper_for};

	if (!imports(object, "dlopen") || !imports(object, "getenv"))
		return NULL;
	struct text constants = constants_of(object);

	if (!holds(constants, OLD_VARIABLE) || holds(constants, WITHOUT_TOOLS))
		return NULL;
	return holds(constants, NEW_VARIABLE) ? &new_kokkos : &old_kokkos;
}
