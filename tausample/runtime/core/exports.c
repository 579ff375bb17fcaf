/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloading puts our functions before those of the program's libraries. A program that has its own
 * compiler hooks or its own PerfStubs tool must still reach them. So each export is bound at its
 * first call, to the definition that it hides if there is one.
 */
#include "loaded.h"

#include "exports.h"

extern char __ehdr_start[];

/*
 * Returns an object's strong definition of a function. A weak one is an empty default, meant to be
 * replaced.
 */
static void *definition_in(const struct link_map *object, const char *name)
{
	const Elf64_Sym *symbol = is_this_library(object) ? NULL : symbol_in(object, name);

	/* glibc's compiler hooks are empty. */
	if (!symbol || symbol->st_info != ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) || symbol_in(object, "__libc_start_main"))
		return NULL;
	return (void *)(object->l_addr + symbol->st_value);
}

bool is_defined_elsewhere(const char *name)
{
	for (struct link_map *object = first_object(); object; object = object->l_next)
		if (definition_in(object, name))
			return true;
	return false;
}

/* The definitions of a name that our export hides. */
struct hidden {
	void *lasting;	  /* in a library that the program started with */
	void *for_caller; /* in the plug-in that calls, or in one that it brought along */
	bool is_in_plug_in;
};

static struct hidden hidden_definition(const char *name, u64 caller)
{
	struct hidden hidden = {NULL, NULL, false};
	struct link_map *object, *callers = object_at(caller);
	bool is_after_us = false, is_after_caller = false;
	u32 index = 0;

	for (object = first_object(); object && !hidden.lasting; object = object->l_next) {
		bool is_plug_in = index++ >= start_up_objects;
		void *found = definition_in(object, name);

		is_after_us |= is_this_library(object);
		is_after_caller |= is_plug_in && object == callers;
		/* Of several copies of the runtime, the first serves. */
		if (!found || is_after_us == !!definition_in(object, SIGN_OF_RUNTIME))
			continue;
		if (!is_plug_in || !is_after_us)
			hidden.lasting = found;
		else if (is_after_caller && !hidden.for_caller)
			hidden.for_caller = found;
		hidden.is_in_plug_in |= is_plug_in;
	}
	return hidden;
}

static long do_nothing(void)
{
	return 0;
}

void *bind_export(struct binding *binding, u64 caller)
{
	/* An IFUNC resolver in another library can get here before we are relocated. */
	if ((u64)binding->own < (u64)__ehdr_start)
		return do_nothing;
	struct hidden hidden = hidden_definition(binding->name, caller);
	void *other = hidden.lasting ?: hidden.for_caller;

	/* A plug-in's definition serves only that plug-in, and may be closed; so it is never kept. */
	if (hidden.lasting || !hidden.is_in_plug_in) {
		STORE(binding->target, other ?: binding->own);
		STORE(binding->is_own, !other);
	}
	if (other)
		remark(TS_KIND_SHADOWED, binding->name);
	return other ?: binding->own;
}
