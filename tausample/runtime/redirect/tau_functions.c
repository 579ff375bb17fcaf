/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Leads calls of TAU's API to our functions, where the program has left room for a tool: a weak
 * reference that nothing defines (see imports.c), an empty default, or our library for linking.
 */
#include "redirect.h"

#include "../tau/tau.h"

extern const struct tau_function __start_tausample_tau_functions[], __stop_tausample_tau_functions[];

static const void *wrapper_for(const char *name)
{
	if (!after_prefix(name, "Tau_") && !after_prefix(name, "tau_") && !after_prefix(name, "_Z11tauCreateFI"))
		return NULL;
	for (const struct tau_function *each = __start_tausample_tau_functions; each < __stop_tausample_tau_functions; each++)
		if (is_same_text(name, each->name))
			return each->function;
	return NULL;
}

/* For libtausample_tau.so and Python. Null for a name that this release lacks. */
PUBLIC const void *tausample_tau_function(const char *name)
{
	return wrapper_for(name);
}

static bool is_empty_default(const struct link_map *definer, const char *name)
{
	const Elf64_Sym *symbol = symbol_in(definer, name);

	return symbol && symbol->st_info == ELF64_ST_INFO(STB_WEAK, STT_FUNC) &&
	       after_prefix((const char *)(definer->l_addr + symbol->st_value), CODE_THAT_RETURNS_ZERO);
}

static void *entry_for(const struct redirect *redirect, const struct link_map *definer)
{
	if (is_part_of_runtime(definer) || is_empty_default(definer, redirect->name))
		return (void *)redirect->wrapper;
	remark(TS_KIND_SHADOWED, redirect->name);
	return pass_on;
}

const struct family tau_family = {.wrapper_for = wrapper_for, .entry_for = entry_for};
