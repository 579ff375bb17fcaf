/* A stand-in for an OpenMP runtime, written against omp-tools.h. It reports each kind of event once. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp-tools.h>
#include <string.h>

#define CALL(event, type, ...) ((ompt_callback_##type##_t)callbacks[ompt_callback_##event])(__VA_ARGS__)
#define EACH(type, kind, ...) \
	for (type kinds[] = {__VA_ARGS__}, *kind = kinds; kind < kinds + sizeof(kinds) / sizeof(*kinds); kind++)

static ompt_callback_t callbacks[64];

static ompt_set_result_t set_callback(ompt_callbacks_t event, ompt_callback_t callback)
{
	callbacks[event] = callback;
	return ompt_set_always;
}

static ompt_interface_fn_t look_up(const char *name)
{
	return strcmp(name, "ompt_set_callback") ? NULL : (ompt_interface_fn_t)set_callback;
}

static void wait_for(ompt_sync_region_t kind, ompt_data_t *region, ompt_data_t *task, const void *site)
{
	CALL(sync_region_wait, sync_region, kind, ompt_scope_begin, region, task, site);
	CALL(sync_region_wait, sync_region, kind, ompt_scope_end, region, task, site);
}

/* Each kind is repeated as often as its place in its list, so that no two can be mistaken for each other. */
static void constructs(ompt_data_t *region, ompt_data_t *task, const void *site)
{
	EACH(ompt_work_t, kind, ompt_work_loop, ompt_work_sections, ompt_work_single_executor, ompt_work_single_other,
	     ompt_work_workshare, ompt_work_distribute, ompt_work_taskloop, ompt_work_scope)
	for (int turn = 0; turn <= kind - kinds; turn++) {
		CALL(work, work, *kind, ompt_scope_begin, region, task, 1, site);
		CALL(work, work, *kind, ompt_scope_end, region, task, 1, site);
	}
	EACH(ompt_sync_region_t, kind, ompt_sync_region_barrier, ompt_sync_region_barrier_implicit,
	     ompt_sync_region_barrier_explicit, ompt_sync_region_barrier_implementation, ompt_sync_region_taskwait,
	     ompt_sync_region_taskgroup, ompt_sync_region_barrier_implicit_workshare, ompt_sync_region_reduction)
	for (int turn = 0; turn <= kind - kinds; turn++)
		wait_for(*kind, region, task, site);
	EACH(ompt_mutex_t, kind, ompt_mutex_lock, ompt_mutex_nest_lock, ompt_mutex_critical, ompt_mutex_atomic,
	     ompt_mutex_ordered, ompt_mutex_test_lock, ompt_mutex_test_nest_lock)
	for (int turn = 0; turn <= kind - kinds; turn++) {
		CALL(mutex_acquire, mutex_acquire, *kind, 0, 0, 1, site);
		CALL(mutex_acquired, mutex, *kind, 1, site);
	}
	CALL(mutex_acquire, mutex_acquire, ompt_mutex_nest_lock, 0, 0, 1, site);
	CALL(nest_lock, nest_lock, ompt_scope_begin, 1, site);

	EACH(int, flags, ompt_task_explicit, ompt_task_explicit | ompt_task_untied, ompt_task_taskwait) {
		ompt_data_t child = ompt_data_none;

		CALL(task_create, task_create, task, NULL, &child, *flags, 0, site);
		if (*flags == ompt_task_taskwait) {
			CALL(task_schedule, task_schedule, &child, ompt_taskwait_complete, NULL);
			continue;
		}
		CALL(task_schedule, task_schedule, task, ompt_task_switch, &child);
		CALL(task_schedule, task_schedule, &child, ompt_task_complete, task);
	}
}

static __attribute__((noinline)) void region(ompt_data_t *outer, int kind, ompt_sync_region_t last_barrier)
{
	const void *site = __builtin_return_address(0);
	int task_kind = kind == ompt_parallel_league ? ompt_task_initial : ompt_task_implicit;
	ompt_data_t region = ompt_data_none, task = ompt_data_none;

	CALL(parallel_begin, parallel_begin, outer, NULL, &region, 1, kind, site);
	CALL(implicit_task, implicit_task, ompt_scope_begin, &region, &task, 1, 0, task_kind);
	if (task_kind == ompt_task_implicit)
		constructs(&region, &task, site);
	wait_for(last_barrier, &region, &task, site);
	CALL(implicit_task, implicit_task, ompt_scope_end, NULL, &task, 0, 0, task_kind);
	CALL(parallel_end, parallel_end, &region, outer, kind, site);
}

int main(void)
{
	ompt_start_tool_result_t *(*start)(unsigned, const char *) = dlsym(RTLD_DEFAULT, "ompt_start_tool");
	ompt_start_tool_result_t *tool = start(202011, "stand-in");
	ompt_data_t none = ompt_data_none, initial = ompt_data_none;

	if (!tool->initialize(look_up, 0, &tool->tool_data))
		return 1;
	CALL(implicit_task, implicit_task, ompt_scope_begin, &none, &initial, 1, 1, ompt_task_initial);
	region(&initial, ompt_parallel_team, ompt_sync_region_barrier_implicit_parallel);
	region(&initial, ompt_parallel_league, ompt_sync_region_barrier_teams);
	region(&initial, ompt_parallel_league, ompt_sync_region_barrier_teams);
	CALL(implicit_task, implicit_task, ompt_scope_end, NULL, &initial, 0, 1, ompt_task_initial);
	tool->finalize(&tool->tool_data);
	return 0;
}
