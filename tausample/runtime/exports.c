/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloading puts our functions before those of the program's libraries. A program that has its own
 * TAU, its own compiler hooks or a `tau_event` of another meaning must still reach them. So each
 * export is bound at its first call, to the definition that it hides if there is one.
 */
#include "objects.h"

#pragma weak _r_debug /* musl has none */

extern char __ehdr_start[];

struct symbols symbols_of(const struct link_map *object)
{
	struct symbols symbols = {NULL, NULL, NULL, NULL, NULL};

	for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag; entry++) {
		const void *address = address_in(object, entry->d_un.d_ptr);

		if (entry->d_tag == DT_SYMTAB)
			symbols.table = address;
		else if (entry->d_tag == DT_STRTAB)
			symbols.strings = address;
		else if (entry->d_tag == DT_GNU_HASH)
			symbols.gnu_hash = address;
		else if (entry->d_tag == DT_HASH)
			symbols.old_hash = address;
		else if (entry->d_tag == DT_VERSYM)
			symbols.versions = address;
	}
	return symbols;
}

static bool defines(struct symbols symbols, u32 index, const char *name)
{
	const Elf64_Sym *symbol = &symbols.table[index];
	bool is_superseded = symbols.versions && symbols.versions[index] & HIDDEN_VERSION;

	return symbol->st_shndx && !is_superseded && is_same_text(symbols.strings + symbol->st_name, name);
}

/* The symbol's index, or 0. dlsym would allocate, set dlerror, and not tell weak from strong. */
static u32 find(struct symbols symbols, const char *name)
{
	const u32 *header = symbols.gnu_hash;
	u32 hash = 5381;

	if (!symbols.table || !symbols.strings)
		return 0;
	for (u32 index = 1; !header && symbols.old_hash && index < symbols.old_hash[1]; index++)
		if (defines(symbols, index, name))
			return index;
	if (!header || !header[0])
		return 0;
	for (const char *next = name; *next; next++)
		hash = hash * 33 + (unsigned char)*next;
	const u32 *buckets = header + 4 + 2 * header[2], *chain = buckets + header[0];

	for (u32 index = buckets[hash % header[0]]; index; index++) {
		if (defines(symbols, index, name))
			return index;
		if (chain[index - header[1]] & 1)
			break;
	}
	return 0;
}

u32 start_up_objects = ~0u;

struct link_map *first_object(void)
{
	return &_r_debug ? _r_debug.r_map : NULL;
}

void count_start_up_objects(void)
{
	start_up_objects = 0;
	for (struct link_map *object = first_object(); object; object = object->l_next)
		start_up_objects++;
}

const Elf64_Sym *symbol_in(const struct link_map *object, const char *name)
{
	struct symbols symbols = symbols_of(object);
	u32 index = find(symbols, name);

	return index ? &symbols.table[index] : NULL;
}

/* Weak definitions do not count: they are the empty defaults that we are meant to replace. */
void *definition_in(const struct link_map *object, const char *name)
{
	const Elf64_Sym *symbol = object->l_ld == _DYNAMIC ? NULL : symbol_in(object, name);

	/* glibc's compiler hooks are empty. */
	if (!symbol || symbol->st_info != ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) ||
	    symbol_in(object, "__libc_start_main"))
		return NULL;
	return (void *)(object->l_addr + symbol->st_value);
}

struct link_map *object_at(u64 address)
{
	struct link_map *found = first_object();

	for (struct link_map *object = found; object; object = object->l_next)
		if (object->l_addr <= address && (object->l_addr > found->l_addr || found->l_addr > address))
			found = object;
	return found;
}

bool is_defined_elsewhere(const char *name)
{
	for (struct link_map *object = first_object(); object; object = object->l_next)
		if (definition_in(object, name))
			return true;
	return false;
}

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

		is_after_us |= object->l_ld == _DYNAMIC;
		is_after_caller |= is_plug_in && object == callers;
		/* Of several copies of the runtime, the first serves. */
		if (!found || is_after_us == !!definition_in(object, "tausample_settle"))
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
	if (other && !is_defined_elsewhere("tausample_settle"))
		remark(TS_KIND_SHADOWED, binding->name);
	return other ?: binding->own;
}
