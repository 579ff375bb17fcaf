/* SPDX-License-Identifier: BSD-3-Clause */
/* The loaded files and their dynamic symbols, as exports.c reads them. */
#pragma once

#include "runtime.h"

#pragma GCC visibility push(default)
#include <link.h>
#pragma GCC visibility pop

#define HIDDEN_VERSION 0x8000

struct symbols {
	const Elf64_Sym *table;
	const char *strings;
	const u32 *gnu_hash, *old_hash;
	const u16 *versions;
};

extern u32 start_up_objects;

struct link_map *first_object(void);
struct link_map *object_at(u64 address);
struct symbols symbols_of(const struct link_map *object);
/* Both give null unless that file defines it; the second also unless it is another's strong function. */
const Elf64_Sym *symbol_in(const struct link_map *object, const char *name);
void *definition_in(const struct link_map *object, const char *name);

/* The loader relocates most of a dynamic section's addresses, but none that are read-only. */
INLINE void *address_in(const struct link_map *object, u64 value)
{
	return (void *)(value < object->l_addr ? value + object->l_addr : value);
}

INLINE bool is_same_text(const char *text, const char *other)
{
	const char *rest = after_prefix(text, other);

	return rest && !*rest;
}
