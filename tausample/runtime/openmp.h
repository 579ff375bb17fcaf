/* SPDX-License-Identifier: BSD-3-Clause */
/* OpenMP's timers, which ompt.c and gomp.c drive. A `site` is a return address, or 0. */
#pragma once

#include "runtime.h"

INLINE bool is_same_text(const char *text, const char *other)
{
	const char *rest = after_prefix(text, other);

	return rest && !*rest;
}

/* openmp.c */

/* The order matters: a task that begins suspends those from TASK to the last barrier. */
enum construct {
	NO_CONSTRUCT,
	REGION, IMPLICIT_TASK, WORKERS_TASK,
	LOOP, SECTIONS, SINGLE_EXECUTOR, SINGLE_OTHER, WORKSHARE, DISTRIBUTE, SCOPE,
	TASK, TASKLOOP, TASKWAIT, TASKGROUP,
	BARRIER, BARRIER_IMPLICIT, BARRIER_EXPLICIT, BARRIER_IMPLEMENTATION, BARRIER_WORKSHARE,
	BARRIER_PARALLEL, BARRIER_TEAMS,
	LOCK, NEST_LOCK, CRITICAL, ATOMIC, ORDERED,
	CONSTRUCT_COUNT
};

void begin_construct(enum construct construct, u64 site);
void end_construct(enum construct construct);

/* One opener's region on one call path. */
typedef const struct ts_total *team_t;

/* The opener's path ends at the function whose return address lies at `sp`. */
team_t begin_region(u64 site, u64 sp);
void begin_implicit_task(team_t team);
void begin_last_barrier(enum construct barrier, u64 site);
void end_implicit_task(void);
void end_region(void);
bool is_in_region(void);

/* A task's state is its site with these bits, or else what switch_task() gave when it was left. */
#define AT_SITE (1ULL << 63)
#define HAS_RUN (1ULL << 62)
#define SITE_BITS ((1ULL << 56) - 1)

u64 switch_task(u64 next);

/* A warning for the receipt. */
void note_openmp(const char *text);

/* own_stack.c */

struct own_stack {
	u64 hash;
	const u64 *addresses; /* innermost first */
	u32 count;	      /* 0 unless they reach the root */
};

/* The return addresses at and above `sp`. Null if there is no room; `site` only speeds the search. */
const struct own_stack *own_stack_above(u64 sp, u64 site);
void forget_own_stacks(void);

/* detours.c */

/* What the stub that this thread came through stands for. A wrapper reads it before anything else. */
extern __thread void *detoured __attribute__((tls_model("initial-exec")));

/* A stub that leads to `wrapper`; or `target` itself if there is none left. */
void *detour(void *target, void *wrapper);

/* gomp.c */

void *gomp_wrapper_for(const char *name);

/* wrapped.c */

/* Opens a wrapper's timer that is filed under a context of another thread. */
void open_wrapped_under(struct thread *thread, struct name *name, u64 parent, bool is_new_call);
