/* SPDX-License-Identifier: BSD-3-Clause */
/* The interned names of timers, events and metadata. See names.c. */
#pragma once

#include "base.h"

#define LONGEST_NAME 4096

enum name_kind { TIMER_NAME, EVENT_NAME, CONTEXT_EVENT_NAME, GROUP_NAME, OTHER_NAME };

/*
 * An interned name. TAU's API hands out pointers to these as handles. They lie in private memory,
 * so they stay valid across fork.
 */
struct name {
	u64 hash;
	struct name *next[2];
	u64 published; /* arena_epoch << 32 | the name's offset in that arena */
	union {
		u64 group_bits;
		s64 level; /* for a feature that keeps a sum under an OTHER_NAME */
	};
	struct name *group; /* the first in `detail` */
	u32 kind;
	u32 length;
	bool is_disabled;
	const char *detail; /* a timer's groups, or a metadata value */
	char text[];
};

struct text {
	const char *start;
	size_t length;
};

/* A name in several parts. They are joined only where the name is kept, to spare the stack. */
struct pieces {
	const struct text *first;
	size_t count;
};

#define PIECES(...) ((struct pieces){(struct text[]){__VA_ARGS__}, COUNT_OF(((struct text[]){__VA_ARGS__}))})
#define NO_DETAIL (&(const struct text){"", 0})
#define INDEX_BYTES 24

extern char *name_memory;

struct text text_of(const char *string);
/* Formats an index as "[12]", in a buffer of INDEX_BYTES. */
struct text index_text(char *buffer, long index);
/*
 * These find or make a name. They return null if there is no collector or no room. A timer keeps
 * the first `detail` that was given for it.
 */
struct name *name_from(enum name_kind kind, struct pieces pieces, const struct text *detail);
struct name *name_for(enum name_kind kind, struct text text, const char *detail);
/* Returns null where name_for() would make a name. */
struct name *existing_name(enum name_kind kind, struct text text, const char *detail);
struct name *timer_from(struct pieces pieces, const char *groups, u64 group_bits);
struct name *timer_name(struct text text, const char *groups, u64 group_bits);
struct name *timer_called(const char *string, const char *groups);
/* Copies a name to the arena, once. Returns its offset there, or 0 if there is no room. */
u32 publish(struct name *name);

/* Returns the name behind a handle that the program passes, or null if the handle is not one of ours. */
INLINE struct name *as_name(const void *handle)
{
	return name_memory && (u64)handle - (u64)name_memory < TS_NAME_BYTES ? (void *)handle : NULL;
}
