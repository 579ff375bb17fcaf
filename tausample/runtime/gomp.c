/* SPDX-License-Identifier: BSD-3-Clause */
/* Wrappers for GCC's libgomp, which has no OMPT. detours.c leads the program's calls here. */
#include "openmp.h"

/* All their arguments are words, so one type passes on those of any entry point and release. */
#define MORE_PARAMETERS long c, long d, long e, long f, long g, long h, long i, long j, long k
#define MORE_ARGUMENTS c, d, e, f, g, h, i, j, k
typedef void body_t(void *data);
typedef long starter_t(body_t *body, void *data, MORE_PARAMETERS);

/* gcc gives a body's first instruction the line of its pragma, and the call often another. */
#define SITE_OF(body) ((u64)(body) + 1)

struct region {
	void *reductions; /* GOMP_parallel_reductions reads the first word of the data */
	body_t *body;
	void *data;
	team_t team;
};

static FORWARDS void run_implicit_task(void *data)
{
	const struct region *region = data;

	begin_implicit_task(region->team);
	region->body(region->data);
	begin_last_barrier(BARRIER_IMPLICIT, 0);
}

INLINE long run_region(void *reductions, body_t *body, void *data, MORE_PARAMETERS)
{
	starter_t *start = detoured;
	struct region region = {reductions, body, data, begin_region(SITE_OF(body), RETURN_ADDRESS_PLACE)};
	long result = start(run_implicit_task, &region, MORE_ARGUMENTS);

	end_implicit_task();
	end_region();
	return result;
}

static FORWARDS long parallel(body_t *body, void *data, MORE_PARAMETERS)
{
	return run_region(NULL, body, data, MORE_ARGUMENTS);
}

static FORWARDS long parallel_reductions(body_t *body, void **data, MORE_PARAMETERS)
{
	return run_region(*data, body, data, MORE_ARGUMENTS);
}

static FORWARDS void run_task(void *data)
{
	body_t *body = detoured;
	u64 interrupted = switch_task(AT_SITE | SITE_OF(body));

	body(data);
	switch_task(interrupted);
}

/* A task's data is libgomp's to copy and lay out, so its body is carried by a stub. */
static FORWARDS long create_task(body_t *body, void *data, MORE_PARAMETERS)
{
	starter_t *create = detoured;

	return create(detour(body, run_task), data, MORE_ARGUMENTS);
}

/* After a tail call the site is one of ours, and the timer gets the position of that around it. */
#define WAIT(name, construct)                                                \
	static FORWARDS long name(void *argument)                            \
	{                                                                    \
		long (*wait)(void *) = detoured;                             \
		begin_construct(construct, (u64)__builtin_return_address(0)); \
		long result = wait(argument);                                \
		end_construct(construct);                                    \
		return result;                                               \
	}

WAIT(barrier, BARRIER)
WAIT(implicit_barrier, BARRIER_IMPLICIT)
WAIT(taskwait, TASKWAIT)
WAIT(taskgroup, TASKGROUP)
WAIT(lock, LOCK)
WAIT(nest_lock, NEST_LOCK)
WAIT(critical, CRITICAL)
WAIT(atomic, ATOMIC)
WAIT(ordered, ORDERED)

static const struct {
	const char *name;
	void *wrapper;
} wrappers[] = {
	{"GOMP_parallel", parallel},
	{"GOMP_parallel_sections", parallel},
	{"GOMP_parallel_loop_static", parallel},
	{"GOMP_parallel_loop_dynamic", parallel},
	{"GOMP_parallel_loop_guided", parallel},
	{"GOMP_parallel_loop_runtime", parallel},
	{"GOMP_parallel_loop_nonmonotonic_dynamic", parallel},
	{"GOMP_parallel_loop_nonmonotonic_guided", parallel},
	{"GOMP_parallel_loop_nonmonotonic_runtime", parallel},
	{"GOMP_parallel_loop_maybe_nonmonotonic_runtime", parallel},
	{"GOMP_parallel_reductions", parallel_reductions},
	{"GOMP_task", create_task},
	{"GOMP_taskloop", create_task},
	{"GOMP_taskloop_ull", create_task},
	{"GOMP_barrier", barrier},
	{"GOMP_barrier_cancel", barrier},
	{"GOMP_loop_end", implicit_barrier},
	{"GOMP_loop_end_cancel", implicit_barrier},
	{"GOMP_sections_end", implicit_barrier},
	{"GOMP_sections_end_cancel", implicit_barrier},
	{"GOMP_taskwait", taskwait},
	{"GOMP_taskwait_depend", taskwait},
	{"GOMP_taskgroup_end", taskgroup},
	{"GOMP_critical_start", critical},
	{"GOMP_critical_name_start", critical},
	{"GOMP_atomic_start", atomic},
	{"GOMP_ordered_start", ordered},
	{"omp_set_lock", lock},
	{"omp_set_lock_", lock},
	{"omp_set_nest_lock", nest_lock},
	{"omp_set_nest_lock_", nest_lock},
};

void *gomp_wrapper_for(const char *name)
{
	for (size_t index = 0; index < sizeof(wrappers) / sizeof(*wrappers); index++)
		if (is_same_text(name, wrappers[index].name))
			return wrappers[index].wrapper;
	return NULL;
}
