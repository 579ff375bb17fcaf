/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TAU's manual instrumentation for C and C++, as tausample serves it.
 *
 * Every function here does nothing where libtausample is absent, so code that includes this file
 * links without the library. Define TAUSAMPLE_OFF to compile the calls out.
 */
#ifndef TAUSAMPLE_TAU_H
#define TAUSAMPLE_TAU_H

#include <stddef.h>

typedef unsigned long TauGroup_t;

#define TAU_DISABLE 0x0UL
#define TAU_MESSAGE 0x1UL
#define TAU_IO 0x10UL
#define TAU_UTILITY 0x200UL
#define TAU_USER4 0x08000000UL
#define TAU_USER3 0x10000000UL
#define TAU_USER2 0x20000000UL
#define TAU_USER1 0x40000000UL
#define TAU_USER 0x80000000UL
#define TAU_DEFAULT 0xffffffffUL

#define TAUSAMPLE_INLINE __inline__ __attribute__((always_inline, no_instrument_function, unused))

/* Loads the address from the GOT. Outside PIC, compilers would let the linker settle it as null. */
#if defined(__x86_64__) && !defined(TAUSAMPLE_OFF)
#define TAUSAMPLE_FIND(name, pointer) \
	__asm__(".weak " #name "\n\t{movq " #name "@GOTPCREL(%%rip), %0|mov %0, [rip + " #name "@GOTPCREL]}" : "=r"(pointer))
#else
#define TAUSAMPLE_FIND(name, pointer) (pointer) = 0
#endif

#define TAUSAMPLE_BEGIN(result, name, parameters)                                \
	static TAUSAMPLE_INLINE result name parameters __asm__("tausample_" #name); \
	static TAUSAMPLE_INLINE result name parameters                           \
	{                                                                        \
		result(*function) parameters;                                    \
		TAUSAMPLE_FIND(name, function);
#define TAUSAMPLE_PROCEDURE(name, parameters, arguments) \
	TAUSAMPLE_BEGIN(void, name, parameters) if (function) function arguments; }
#define TAUSAMPLE_FUNCTION(result, name, parameters, arguments) \
	TAUSAMPLE_BEGIN(result, name, parameters) if (function) return function arguments; return 0; }

#ifdef __cplusplus
extern "C" {
#endif

TAUSAMPLE_PROCEDURE(Tau_start, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_stop, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_pure_start, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_pure_stop, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_stop_current_timer, (void), ())
TAUSAMPLE_PROCEDURE(Tau_static_phase_start, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_static_phase_stop, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_dynamic_start, (const char *name, int is_phase), (name, is_phase))
TAUSAMPLE_PROCEDURE(Tau_dynamic_stop, (const char *name, int is_phase), (name, is_phase))
TAUSAMPLE_PROCEDURE(Tau_profile_c_timer,
		    (void **timer, const char *name, const char *type, TauGroup_t group, const char *groups),
		    (timer, name, type, group, groups))
TAUSAMPLE_PROCEDURE(Tau_profile_dynamic_auto,
		    (int iteration, void **timer, const char *name, const char *type, TauGroup_t group,
		     const char *groups, int is_phase),
		    (iteration, timer, name, type, group, groups, is_phase))
TAUSAMPLE_FUNCTION(void *, Tau_get_profiler,
		   (const char *name, const char *type, TauGroup_t group, const char *groups),
		   (name, type, group, groups))
TAUSAMPLE_PROCEDURE(Tau_lite_start_timer, (void *timer, int is_phase), (timer, is_phase))
TAUSAMPLE_PROCEDURE(Tau_lite_stop_timer, (void *timer), (timer))
TAUSAMPLE_PROCEDURE(Tau_start_timer, (void *timer, int is_phase, int thread), (timer, is_phase, thread))
TAUSAMPLE_PROCEDURE(Tau_stop_timer, (void *timer, int thread), (timer, thread))
TAUSAMPLE_FUNCTION(void *, Tau_get_userevent, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_get_context_userevent, (void **event, const char *name), (event, name))
TAUSAMPLE_PROCEDURE(Tau_userevent, (void *event, double value), (event, value))
TAUSAMPLE_PROCEDURE(Tau_context_userevent, (void *event, double value), (event, value))
TAUSAMPLE_PROCEDURE(Tau_trigger_userevent, (const char *name, double value), (name, value))
TAUSAMPLE_PROCEDURE(Tau_trigger_context_event, (const char *name, double value), (name, value))
TAUSAMPLE_PROCEDURE(Tau_metadata, (const char *key, const char *value), (key, value))
TAUSAMPLE_PROCEDURE(Tau_disable_instrumentation, (void), ())
TAUSAMPLE_PROCEDURE(Tau_enable_instrumentation, (void), ())
TAUSAMPLE_PROCEDURE(Tau_enable_group, (TauGroup_t group), (group))
TAUSAMPLE_PROCEDURE(Tau_disable_group, (TauGroup_t group), (group))
TAUSAMPLE_FUNCTION(TauGroup_t, Tau_enable_all_groups, (void), ())
TAUSAMPLE_FUNCTION(TauGroup_t, Tau_disable_all_groups, (void), ())
TAUSAMPLE_FUNCTION(TauGroup_t, Tau_enable_group_name, (const char *group), (group))
TAUSAMPLE_FUNCTION(TauGroup_t, Tau_disable_group_name, (const char *group), (group))
TAUSAMPLE_PROCEDURE(Tau_init, (int argc, char **argv), (argc, argv))
TAUSAMPLE_PROCEDURE(Tau_init_ref, (int *argc, char ***argv), (argc, argv))
TAUSAMPLE_PROCEDURE(Tau_exit, (const char *message), (message))
TAUSAMPLE_PROCEDURE(Tau_set_node, (int node), (node))
TAUSAMPLE_PROCEDURE(Tau_set_context, (int context), (context))
TAUSAMPLE_PROCEDURE(Tau_register_thread, (void), ())
TAUSAMPLE_FUNCTION(int, Tau_get_node, (void), ())
TAUSAMPLE_FUNCTION(int, Tau_get_thread, (void), ())
TAUSAMPLE_FUNCTION(int, Tau_dump, (void), ())
TAUSAMPLE_FUNCTION(int, Tau_dump_prefix, (const char *prefix), (prefix))
TAUSAMPLE_PROCEDURE(Tau_profile_snapshot, (const char *name), (name))
TAUSAMPLE_PROCEDURE(Tau_track_memory, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_memory_here, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_memory_headroom, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_memory_headroom_here, (void), ())
TAUSAMPLE_PROCEDURE(Tau_report_statistics, (void), ())
TAUSAMPLE_PROCEDURE(Tau_report_thread_statistics, (void), ())
TAUSAMPLE_PROCEDURE(Tau_dump_incr, (void), ())
TAUSAMPLE_PROCEDURE(Tau_purge, (void), ())
TAUSAMPLE_PROCEDURE(Tau_enable_tracking_memory, (void), ())
TAUSAMPLE_PROCEDURE(Tau_disable_tracking_memory, (void), ())
TAUSAMPLE_PROCEDURE(Tau_enable_tracking_memory_headroom, (void), ())
TAUSAMPLE_PROCEDURE(Tau_disable_tracking_memory_headroom, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_power, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_power_here, (void), ())
TAUSAMPLE_PROCEDURE(Tau_enable_tracking_power, (void), ())
TAUSAMPLE_PROCEDURE(Tau_disable_tracking_power, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_load, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_load_here, (void), ())
TAUSAMPLE_PROCEDURE(Tau_enable_tracking_load, (void), ())
TAUSAMPLE_PROCEDURE(Tau_disable_tracking_load, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_memory_rss_and_hwm, (void), ())
TAUSAMPLE_PROCEDURE(Tau_track_memory_rss_and_hwm_here, (void), ())
TAUSAMPLE_PROCEDURE(Tau_event_disable_min, (void *event), (event))
TAUSAMPLE_PROCEDURE(Tau_event_disable_max, (void *event), (event))
TAUSAMPLE_PROCEDURE(Tau_event_disable_mean, (void *event), (event))
TAUSAMPLE_PROCEDURE(Tau_event_disable_stddev, (void *event), (event))
TAUSAMPLE_PROCEDURE(Tau_disable_context_event, (void *event), (event))
TAUSAMPLE_PROCEDURE(Tau_enable_context_event, (void *event), (event))
TAUSAMPLE_PROCEDURE(Tau_profile_set_name, (void *handle, const char *name), (handle, name))
TAUSAMPLE_PROCEDURE(Tau_profile_set_type, (void *handle, const char *name), (handle, name))
TAUSAMPLE_PROCEDURE(Tau_profile_set_group_name, (void *handle, const char *name), (handle, name))
TAUSAMPLE_PROCEDURE(Tau_set_event_name, (void *handle, const char *name), (handle, name))
TAUSAMPLE_PROCEDURE(Tau_profile_set_group, (void *timer, TauGroup_t group), (timer, group))
TAUSAMPLE_PROCEDURE(Tau_set_interrupt_interval, (int seconds), (seconds))
TAUSAMPLE_FUNCTION(int, Tau_create_task, (void), ())
TAUSAMPLE_PROCEDURE(Tau_pure_start_task, (const char *name, int task), (name, task))
TAUSAMPLE_PROCEDURE(Tau_pure_stop_task, (const char *name, int task), (name, task))
TAUSAMPLE_PROCEDURE(Tau_profile_param1l, (long value, const char *name), (value, name))
TAUSAMPLE_PROCEDURE(Tau_track_class_allocation, (const char *name, size_t size), (name, size))
TAUSAMPLE_PROCEDURE(Tau_track_class_deallocation, (const char *name, size_t size), (name, size))
TAUSAMPLE_PROCEDURE(Tau_start_class_allocation, (const char *name, size_t size, int in_parent),
		    (name, size, in_parent))
TAUSAMPLE_PROCEDURE(Tau_stop_class_allocation, (const char *name, int record), (name, record))
TAUSAMPLE_PROCEDURE(Tau_start_class_deallocation, (const char *name, size_t size, int in_parent),
		    (name, size, in_parent))
TAUSAMPLE_PROCEDURE(Tau_stop_class_deallocation, (const char *name, int record), (name, record))

#ifdef __cplusplus
}

extern "C++" {
#include <string>
#include <typeinfo>

namespace tausample {
static TAUSAMPLE_INLINE const char *text(const char *characters) { return characters; }
static TAUSAMPLE_INLINE const char *text(const std::string &string) { return string.c_str(); }

namespace {
struct Scope {
	void *timer;
	TAUSAMPLE_INLINE explicit Scope(void *started) : timer(started) { Tau_lite_start_timer(timer, 0); }
	TAUSAMPLE_INLINE ~Scope() { Tau_lite_stop_timer(timer); }
};
}
}
}

#define TAUSAMPLE_TEXT(string) ::tausample::text(string)
#define TAUSAMPLE_JOIN(first, second) first##second
#define TAUSAMPLE_LOCAL(name, line) TAUSAMPLE_JOIN(tausample_##name, line)
#define TAUSAMPLE_SCOPE(storage, create)                \
	storage void *TAUSAMPLE_LOCAL(timer, __LINE__) = 0; \
	create;                                         \
	::tausample::Scope TAUSAMPLE_LOCAL(scope, __LINE__)(TAUSAMPLE_LOCAL(timer, __LINE__));

/* These time the rest of their block. */
#define TAU_PROFILE(name, type, group) \
	TAUSAMPLE_SCOPE(static, TAUSAMPLE_CREATE(TAUSAMPLE_LOCAL(timer, __LINE__), name, type, group, #group))
#define TAU_PHASE(name, type, group) \
	TAUSAMPLE_SCOPE(static, TAUSAMPLE_CREATE(TAUSAMPLE_LOCAL(timer, __LINE__), name, type, group, #group "|TAU_PHASE"))
#define TAU_DYNAMIC_PROFILE(name, type, group) \
	TAUSAMPLE_SCOPE(, TAUSAMPLE_CREATE_NEXT(TAUSAMPLE_LOCAL(timer, __LINE__), name, type, group, #group, 0))
#define TAU_DYNAMIC_PHASE(name, type, group) \
	TAUSAMPLE_SCOPE(, TAUSAMPLE_CREATE_NEXT(TAUSAMPLE_LOCAL(timer, __LINE__), name, type, group, #group, 1))
#define TAU_TYPE_STRING(variable, string) static const std::basic_string<char> variable(string);
#define TAU_CT(object) std::string(typeid(object).name())
#else
#define TAUSAMPLE_TEXT(string) (string)
#endif

#define TAUSAMPLE_CREATE(timer, name, type, group, groups) \
	((timer) ? (void)0 : Tau_profile_c_timer(&(timer), TAUSAMPLE_TEXT(name), TAUSAMPLE_TEXT(type), group, groups))
#define TAUSAMPLE_CREATE_NEXT(timer, name, type, group, groups, is_phase)                            \
	{                                                                                            \
		static int tausample_count;                                                          \
		Tau_profile_dynamic_auto(__sync_add_and_fetch(&tausample_count, 1), &(timer), TAUSAMPLE_TEXT(name), \
					 TAUSAMPLE_TEXT(type), group, groups, is_phase);             \
	}

/* Where TAU's macro brings its own semicolon, so does ours: code is written both ways. */
#define TAU_START(name) Tau_start(TAUSAMPLE_TEXT(name))
#define TAU_STOP(name) Tau_stop(TAUSAMPLE_TEXT(name))
#define TAU_STATIC_TIMER_START TAU_START
#define TAU_STATIC_TIMER_STOP TAU_STOP
#define TAU_STATIC_PHASE_START(name) Tau_static_phase_start(TAUSAMPLE_TEXT(name))
#define TAU_STATIC_PHASE_STOP(name) Tau_static_phase_stop(TAUSAMPLE_TEXT(name))
#define TAU_DYNAMIC_TIMER_START(name) Tau_dynamic_start(TAUSAMPLE_TEXT(name), 0);
#define TAU_DYNAMIC_TIMER_STOP(name) Tau_dynamic_stop(TAUSAMPLE_TEXT(name), 0);
#define TAU_DYNAMIC_PHASE_START(name) Tau_dynamic_start(TAUSAMPLE_TEXT(name), 1);
#define TAU_DYNAMIC_PHASE_STOP(name) Tau_dynamic_stop(TAUSAMPLE_TEXT(name), 1);

#define TAU_PROFILE_DECLARE_TIMER(timer) static void *timer = 0;
#define TAU_PROFILE_CREATE_TIMER(timer, name, type, group) TAUSAMPLE_CREATE(timer, name, type, group, #group);
#define TAU_PROFILE_TIMER(timer, name, type, group) \
	static void *timer = 0;                     \
	TAUSAMPLE_CREATE(timer, name, type, group, #group);
#define TAU_PROFILE_TIMER_DYNAMIC(timer, name, type, group) \
	void *timer = 0;                                    \
	TAUSAMPLE_CREATE(timer, name, type, group, #group);
#define TAU_PROFILE_CREATE_DYNAMIC_AUTO(timer, name, type, group) \
	void *timer = 0;                                          \
	TAUSAMPLE_CREATE_NEXT(timer, name, type, group, #group, 0)
#define TAU_PROFILE_START(timer) Tau_lite_start_timer(timer, 0);
#define TAU_PROFILE_STOP(timer) Tau_lite_stop_timer(timer);
#define TAU_PROFILER_CREATE(timer, name, type, group) \
	(timer) = Tau_get_profiler(TAUSAMPLE_TEXT(name), TAUSAMPLE_TEXT(type), group, #group);
#define TAU_PROFILER_START TAU_PROFILE_START
#define TAU_PROFILER_STOP TAU_PROFILE_STOP

#define TAU_PHASE_CREATE_STATIC(phase, name, type, group) \
	static void *phase = 0;                           \
	TAUSAMPLE_CREATE(phase, name, type, group, #group "|TAU_PHASE")
#define TAU_PHASE_CREATE_DYNAMIC(phase, name, type, group) \
	void *phase = 0;                                   \
	TAUSAMPLE_CREATE(phase, name, type, group, #group "|TAU_PHASE")
#define TAU_PHASE_CREATE_DYNAMIC_AUTO(phase, name, type, group) \
	void *phase = 0;                                        \
	TAUSAMPLE_CREATE_NEXT(phase, name, type, group, #group, 1)
#define TAU_PHASE_START(phase) Tau_lite_start_timer(phase, 1)
#define TAU_PHASE_STOP(phase) Tau_lite_stop_timer(phase)

#define TAU_GLOBAL_TIMER_EXTERNAL(timer) extern void *tausample_global_##timer(void);
#define TAU_GLOBAL_TIMER(timer, name, type, group)                  \
	void *tausample_global_##timer(void)                        \
	{                                                           \
		static void *handle;                                \
		TAUSAMPLE_CREATE(handle, name, type, group, #group); \
		return handle;                                      \
	}
#define TAU_GLOBAL_TIMER_START(timer) Tau_lite_start_timer(tausample_global_##timer(), 0);
#define TAU_GLOBAL_TIMER_STOP() Tau_stop_current_timer();

#define TAU_GLOBAL_PHASE_EXTERNAL(phase) extern void *tausample_global_##phase(void)
#define TAU_GLOBAL_PHASE(phase, name, type, group)                                \
	void *tausample_global_##phase(void)                                      \
	{                                                                         \
		static void *handle;                                              \
		TAUSAMPLE_CREATE(handle, name, type, group, #group "|TAU_PHASE"); \
		return handle;                                                    \
	}
#define TAU_GLOBAL_PHASE_START(phase) Tau_lite_start_timer(tausample_global_##phase(), 1);
#define TAU_GLOBAL_PHASE_STOP(phase) Tau_lite_stop_timer(tausample_global_##phase());

#define TAU_REGISTER_EVENT(event, name) \
	static void *event = 0;         \
	if (!event) { event = Tau_get_userevent(TAUSAMPLE_TEXT(name)); }
#define TAU_REGISTER_CONTEXT_EVENT(event, name) \
	static void *event = 0;                 \
	if (!event) { Tau_get_context_userevent(&event, TAUSAMPLE_TEXT(name)); }
#define TAU_EVENT(event, value) Tau_userevent(event, value);
#define TAU_CONTEXT_EVENT(event, value) Tau_context_userevent(event, value);
#define TAU_TRIGGER_EVENT(name, value) Tau_trigger_userevent(TAUSAMPLE_TEXT(name), value)
#define TAU_TRIGGER_CONTEXT_EVENT(name, value) Tau_trigger_context_event(TAUSAMPLE_TEXT(name), value)

#define TAU_METADATA(key, value) Tau_metadata(TAUSAMPLE_TEXT(key), TAUSAMPLE_TEXT(value));
#define TAU_CONTEXT_METADATA TAU_METADATA
#define TAU_PHASE_METADATA TAU_METADATA

#define TAU_DISABLE_INSTRUMENTATION() Tau_disable_instrumentation();
#define TAU_ENABLE_INSTRUMENTATION() Tau_enable_instrumentation();
#define TAU_ENABLE_GROUP(group) Tau_enable_group(group);
#define TAU_DISABLE_GROUP(group) Tau_disable_group(group);
#define TAU_ENABLE_GROUP_NAME(group) Tau_enable_group_name(group)
#define TAU_DISABLE_GROUP_NAME(group) Tau_disable_group_name(group)
#define TAU_ENABLE_ALL_GROUPS() Tau_enable_all_groups()
#define TAU_DISABLE_ALL_GROUPS() Tau_disable_all_groups()
#define TAU_GET_PROFILE_GROUP(group) TAU_USER

#define TAU_PROFILE_INIT(argc, argv) Tau_init(argc, argv);
#define TAU_INIT(argc, argv) Tau_init_ref(argc, argv);
#define TAU_PROFILE_EXIT(message) Tau_exit(message);
#define TAU_PROFILE_SET_NODE(node) Tau_set_node(node);
#define TAU_PROFILE_GET_NODE() Tau_get_node()
#define TAU_PROFILE_SET_CONTEXT(context) Tau_set_context(context);
#define TAU_PROFILE_GET_THREAD() Tau_get_thread()
#define TAU_PROFILE_STMT(statement) statement;
#define TAU_REGISTER_THREAD() Tau_register_thread();
#define TAU_REGISTER_FORK(node, inheritance) Tau_set_node(node);
#define TAU_DB_DUMP() Tau_dump();
#define TAU_DB_DUMP_PREFIX(prefix) Tau_dump_prefix(prefix);
#define TAU_PROFILE_SNAPSHOT(name) Tau_profile_snapshot(name);
#define TAU_TRACK_MEMORY() Tau_track_memory()
#define TAU_TRACK_MEMORY_HERE() Tau_track_memory_here()
#define TAU_TRACK_MEMORY_HEADROOM() Tau_track_memory_headroom()
#define TAU_TRACK_MEMORY_HEADROOM_HERE() Tau_track_memory_headroom_here()
#define TAU_REPORT_STATISTICS() Tau_report_statistics();
#define TAU_REPORT_THREAD_STATISTICS() Tau_report_thread_statistics();
#define TAU_DB_DUMP_INCR() Tau_dump_incr();
#define TAU_DB_PURGE() Tau_purge();
#define TAU_ENABLE_TRACKING_MEMORY() Tau_enable_tracking_memory()
#define TAU_DISABLE_TRACKING_MEMORY() Tau_disable_tracking_memory()
#define TAU_ENABLE_TRACKING_MEMORY_HEADROOM() Tau_enable_tracking_memory_headroom()
#define TAU_DISABLE_TRACKING_MEMORY_HEADROOM() Tau_disable_tracking_memory_headroom()
#define TAU_TRACK_POWER() Tau_track_power()
#define TAU_TRACK_POWER_HERE() Tau_track_power_here()
#define TAU_ENABLE_TRACKING_POWER() Tau_enable_tracking_power()
#define TAU_DISABLE_TRACKING_POWER() Tau_disable_tracking_power()
#define TAU_TRACK_LOAD() Tau_track_load()
#define TAU_TRACK_LOAD_HERE() Tau_track_load_here()
#define TAU_ENABLE_TRACKING_LOAD() Tau_enable_tracking_load()
#define TAU_DISABLE_TRACKING_LOAD() Tau_disable_tracking_load()
#define TAU_TRACK_MEMORY_FOOTPRINT() Tau_track_memory_rss_and_hwm()
#define TAU_TRACK_MEMORY_FOOTPRINT_HERE() Tau_track_memory_rss_and_hwm_here()
#define TAU_EVENT_DISABLE_MIN(event) Tau_event_disable_min(event);
#define TAU_EVENT_DISABLE_MAX(event) Tau_event_disable_max(event);
#define TAU_EVENT_DISABLE_MEAN(event) Tau_event_disable_mean(event);
#define TAU_EVENT_DISABLE_STDDEV(event) Tau_event_disable_stddev(event);
#define TAU_DISABLE_CONTEXT_EVENT(event) Tau_disable_context_event(event);
#define TAU_ENABLE_CONTEXT_EVENT(event) Tau_enable_context_event(event);
#define TAU_PROFILE_TIMER_SET_NAME(handle, name) Tau_profile_set_name(handle, TAUSAMPLE_TEXT(name));
#define TAU_PROFILE_TIMER_SET_TYPE(handle, name) Tau_profile_set_type(handle, TAUSAMPLE_TEXT(name));
#define TAU_PROFILE_TIMER_SET_GROUP_NAME(handle, name) Tau_profile_set_group_name(handle, TAUSAMPLE_TEXT(name));
#define TAU_EVENT_SET_NAME(handle, name) Tau_set_event_name(handle, TAUSAMPLE_TEXT(name));
#define TAU_PROFILE_TIMER_SET_GROUP(timer, group) Tau_profile_set_group(timer, group);
#define TAU_SET_INTERRUPT_INTERVAL(seconds) Tau_set_interrupt_interval(seconds)
#define TAU_CREATE_TASK(task) (task) = Tau_create_task()
#define TAU_START_TASK(name, task) Tau_pure_start_task(TAUSAMPLE_TEXT(name), task)
#define TAU_STOP_TASK(name, task) Tau_pure_stop_task(TAUSAMPLE_TEXT(name), task)
#define TAU_PROFILER_START_TASK(timer, task) Tau_start_timer(timer, 0, task);
#define TAU_PROFILER_STOP_TASK(timer, task) Tau_stop_timer(timer, task);
#define TAU_PROFILE_PARAM1L(value, name) Tau_profile_param1l(value, TAUSAMPLE_TEXT(name))

#endif
