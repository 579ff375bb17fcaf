/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * PerfStubs prints a line on standard output when it finds a tool. Unprofiled it would find none, so
 * that one call of puts or printf is dropped.
 */
#include "../redirect/redirect.h"

#include "../core/exports.h"
#include "constants.h"
#include "perfstubs.h"

#define FIRST_FUNCTION "ps_tool_initialize"
#define GREETING "Found " FIRST_FUNCTION "(), registering tool"

static FORWARDS int print_nothing(void)
{
	take_target();
	return sizeof(GREETING);
}

/* The program's own tool is greeted as ever. */
static void *entry_for_print(const u64 *arguments, const void *caller)
{
	const char *text = (const char *)arguments[0], *rest = text ? after_prefix(text, GREETING) : NULL;
	bool is_greeting = rest && (!*rest || is_same_text(rest, "\n"));

	return is_greeting && !is_defined_elsewhere(FIRST_FUNCTION) ? call_wrapper : pass_on;
}

static const void *print_wrapper_for(const char *name)
{
	return is_same_text(name, "puts") || is_same_text(name, "printf") ? print_nothing : NULL;
}

/* PerfStubs is compiled into its users, and finds the tool by a weak reference or with dlsym. */
const struct family *perfstubs_family_for(const struct link_map *object)
{
	static const struct family greeting = {.wrapper_for = print_wrapper_for, .entry_for_call = entry_for_print};

	if (!imports(object, "dlsym") && !imports(object, FIRST_FUNCTION))
		return NULL;
	struct text constants = constants_of(object);
	bool greets = (imports(object, "puts") && holds(constants, GREETING)) ||
		      (imports(object, "printf") && holds(constants, GREETING "\n"));

	return greets ? &greeting : NULL;
}
