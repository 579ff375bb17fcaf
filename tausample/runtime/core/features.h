/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The hooks through which an optional measurement joins the runtime. A feature lives in a folder
 * of its own, and ../features.c lists it.
 *
 * A feature is identified by a lower-case letter. The letter is the collector's request for the
 * feature (see is_requested), the kind of its section of the arena, the kind of its rows, and the
 * detail of its TS_TRACE_LEVEL events. The letters m, r, s and t are the core's.
 */
#pragma once

#include "runtime.h"

struct family;
struct link_map;

/* Every hook may be null. */
struct feature {
	char letter;

	/* The process has received an arena. `section` is null if the feature has none there. */
	void (*attach)(void *section);
	/* A thread has been given its entry in the arena. */
	void (*on_new_thread)(const struct thread *thread);
	/*
	 * The thread's innermost timer has just opened, or is about to close. This is called only if
	 * the feature has a section, and then it turns the timers' quick paths off.
	 */
	edge_hook on_timer_edge;
	/* The thread is about to pause or resume its process's measurement, or has just done so. */
	void (*on_toggle)(const struct thread *thread, bool is_done);

	/* Returns the functions to intercept in this process, or null for none. */
	const struct family *(*family)(void);
	/* More families have come into force, and the slots of all loaded objects are redirected. */
	void (*on_redirected)(void);
	/* The executable's constructors are about to run; those of its libraries have run. */
	void (*on_program_start)(void);
	/* An object has been loaded, and none of its code has run. The list of objects is held. */
	void (*on_load)(const struct link_map *object);
	/* A library has been unloaded, so another may take its addresses. */
	void (*on_unload)(void);
	/* The runtime has read from a file, which the kernel counts as the program's reading. */
	void (*on_own_read)(u64 bytes);
};

/* Ends with a null. */
extern const struct feature *const features[MOST_FEATURES + 1];

/* Calls one hook of each feature that has it. */
#define NOTIFY_FEATURES(hook, ...)                                                    \
	do {                                                                          \
		for (const struct feature *const *each_ = features; *each_; each_++)  \
			if ((*each_)->hook)                                           \
				(*each_)->hook(__VA_ARGS__);                          \
	} while (0)

/* Hands the sections of a new arena to the trace and the features. */
void attach_sections(void);
