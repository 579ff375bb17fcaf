/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads the loader's lists. dlsym would allocate, set dlerror, and not tell weak from strong. */
#pragma once

#include "runtime.h"

#pragma GCC visibility push(default)
#include <link.h>
#pragma weak _r_debug /* musl has the pointer below instead */
#pragma weak _DYNAMIC /* a static program has none of the three */
extern struct r_debug *_dl_debug_addr __attribute__((weak));
#pragma GCC visibility pop

/* Every release of the runtime exports this name, and nothing else does. */
#define SIGN_OF_RUNTIME "tausample_settle"

/* How many objects, from the first, the program started with. Those are never unloaded. */
extern u32 start_up_objects;

INLINE struct link_map *first_object(void)
{
	if (&_r_debug)
		return _r_debug.r_map;
	return &_dl_debug_addr && _dl_debug_addr ? _dl_debug_addr->r_map : NULL;
}

INLINE bool is_this_library(const struct link_map *object)
{
	return object->l_ld == _DYNAMIC;
}

/* Whether the object is a copy of the runtime, its library for linking, or made by `tausample wrap`. */
bool is_part_of_runtime(const struct link_map *object);
/* A program that was linked with the runtime has the preloaded copy too. Only the first serves. */
bool is_later_copy(void);

void count_start_up_objects(void);
bool is_start_up_object(const struct link_map *object);
/* The object that lies nearest below an address. */
struct link_map *object_at(u64 address);

/* These return the value of an entry of the dynamic section, or 0 if there is none. */
u64 dynamic_value(const struct link_map *object, long tag);
const void *dynamic_address(const struct link_map *object, long tag);

/* These give null unless the object defines the name. */
const Elf64_Sym *symbol_in(const struct link_map *object, const char *name);
void *address_in(const struct link_map *object, const char *name);
/* The version of `name` that is a function at `address`. An IFUNC may have chosen any address. */
const Elf64_Sym *function_in(const struct link_map *object, const char *name, const void *address);
/* The first object to define a name, from `object` on. */
struct link_map *next_definer(struct link_map *object, const char *name);
/*
 * Returns glibc's own definition of a function, or null. This bypasses a sanitizer's interceptor,
 * which must not be called before the sanitizer is ready.
 */
void *in_glibc(const char *name);
/* Whether the object has an undefined symbol whose name begins so. */
bool imports(const struct link_map *object, const char *prefix);

/* object_lock.c */

/* How many objects the loader has ever added to its list, and removed from it. */
struct list_changes {
	u64 added, removed;
};

struct segments {
	const Elf64_Phdr *first, *end;
};

/* Calls `work` under the loader's lock on its list of objects. False if that cannot be had. */
bool with_objects_held(void (*work)(void *data, struct list_changes changes), void *data);
/* Call this in a forked child, where that lock stays taken if another thread of the parent held it. */
void check_object_lock(void);
/*
 * Set in every forked child, since we know only whether we held the lock ourselves. Work that needs
 * the lock and can be put off is then skipped.
 */
extern bool may_lock_be_stuck;
struct segments segments_of(const struct link_map *object);
