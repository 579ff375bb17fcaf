/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the loader's lists. dlsym would allocate, set dlerror, and not tell weak from strong. */
#pragma once

#include "runtime.h"

#pragma GCC visibility push(default)
#include <link.h>
#pragma weak _r_debug /* musl has none */
#pragma weak _DYNAMIC /* nor has a static program either */
#pragma GCC visibility pop

extern u32 start_up_objects;

INLINE struct link_map *first_object(void)
{
	return &_r_debug ? _r_debug.r_map : NULL;
}

INLINE bool is_this_library(const struct link_map *object)
{
	return object->l_ld == _DYNAMIC;
}

/* Of an entry of the dynamic section; 0 or null if there is none. */
u64 dynamic_value(const struct link_map *object, long tag);
const void *dynamic_address(const struct link_map *object, long tag);
/* Null unless the object defines it. */
const Elf64_Sym *symbol_in(const struct link_map *object, const char *name);
void *address_in(const struct link_map *object, const char *name);
struct link_map *object_at(u64 address);
/* Changes a relocated word, even if the loader has protected it. False if it cannot. */
bool write_slot(void **slot, void *value);
