/* SPDX-License-Identifier: BSD-3-Clause */
/* The functions that TAU's macros call, for C and C++. Thread ids that they pass are ignored. */
#include "tau.h"

static void create_indexed(void **handle, const char *name, struct text index, const char *type, u64 bits,
			   const char *groups)
{
	if (LOAD(*handle) || !has_collector())
		return;
	while (type && *type == ' ')
		type++;
	struct text blank = text_of(type && *type ? " " : "");

	STORE(*handle, timer_from(PIECES(text_of(name), index, blank, text_of(type)), groups, bits));
}

static void create_timer(void **handle, const char *name, const char *type, u64 bits, const char *groups)
{
	create_indexed(handle, name, (struct text){"", 0}, type, bits, groups);
}

static void *new_timer(const char *name, const char *type, u64 bits, const char *groups)
{
	void *handle = NULL;

	create_timer(&handle, name, type, bits, groups);
	return handle;
}

TAU_FUNCTION(void, Tau_profile_c_timer, void **handle, const char *name, const char *type, u64 bits,
	     const char *groups)
{
	create_timer(handle, name, type, bits, groups);
}

TAU_FUNCTION(void *, Tau_get_profiler, const char *name, const char *type, u64 bits, const char *groups)
{
	return new_timer(name, type, bits, groups);
}

TAU_FUNCTION(void *, Tau_get_function_info, const char *name, const char *type, u64 bits, const char *groups)
{
	return new_timer(name, type, bits, groups);
}

/* tauCreateFI. In both of libstdc++'s ABIs a std::string begins with a pointer to its characters. */
typedef const char *const *string;

TAU_FUNCTION(void, _Z11tauCreateFIPPvPKcS2_mS2_, void **handle, const char *name, const char *type, u64 bits,
	     const char *groups)
{
	create_timer(handle, name, type, bits, groups);
}

TAU_FUNCTION(void, _Z11tauCreateFIPPvPKcRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEmS2_,
	     void **handle, const char *name, string type, u64 bits, const char *groups)
{
	create_timer(handle, name, *type, bits, groups);
}

TAU_FUNCTION(void, _Z11tauCreateFIPPvRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEPKcmSA_,
	     void **handle, string name, const char *type, u64 bits, const char *groups)
{
	create_timer(handle, *name, type, bits, groups);
}

TAU_FUNCTION(void, _Z11tauCreateFIPPvRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES8_mPKc,
	     void **handle, string name, string type, u64 bits, const char *groups)
{
	create_timer(handle, *name, *type, bits, groups);
}

static const char *as_phase(const char *groups)
{
	struct name *kept = name_from(OTHER_NAME, PIECES(text_of(groups), text_of("|TAU_PHASE")), NO_DETAIL);

	return kept ? kept->text : groups;
}

TAU_FUNCTION(const char *, Tau_phase_enable, const char *groups)
{
	return as_phase(groups);
}

TAU_FUNCTION(const char *, Tau_phase_enable_once, const char *groups, void **handle)
{
	return LOAD(*handle) ? groups : as_phase(groups);
}

TAU_FUNCTION(void, Tau_profile_dynamic_auto, int iteration, void **handle, const char *name, const char *type,
	     u64 bits, const char *groups, int is_phase)
{
	char index[INDEX_BYTES];

	create_indexed(handle, name, index_text(index, iteration), type, bits, is_phase ? as_phase(groups) : groups);
}

TAU_FUNCTION(void, Tau_lite_start_timer, void *timer, int is_phase)
{
	start_timer(as_name(timer), CALLER);
}

TAU_FUNCTION(void, Tau_lite_stop_timer, void *timer)
{
	stop_timer(as_name(timer), CALLER);
}

TAU_FUNCTION(void, Tau_start_timer, void *timer, int is_phase, int thread)
{
	start_timer(as_name(timer), CALLER);
}

TAU_FUNCTION(void, Tau_stop_timer, void *timer, int thread)
{
	stop_timer(as_name(timer), CALLER);
}

TAU_FUNCTION(void, Tau_start, const char *name)
{
	start_timer(timer_called(name, USER_TIMER), CALLER);
}

TAU_FUNCTION(void, Tau_stop, const char *name)
{
	stop_timer(timer_called(name, USER_TIMER), CALLER);
}

TAU_FUNCTION(void, Tau_pure_start, const char *name)
{
	start_timer(timer_called(name, USER_TIMER), CALLER);
}

TAU_FUNCTION(void, Tau_pure_stop, const char *name)
{
	stop_timer(timer_called(name, USER_TIMER), CALLER);
}

TAU_FUNCTION(void, Tau_static_phase_start, const char *name)
{
	start_timer(timer_called(name, USER_PHASE), CALLER);
}

TAU_FUNCTION(void, Tau_static_phase_stop, const char *name)
{
	stop_timer(timer_called(name, USER_TIMER), CALLER);
}

TAU_FUNCTION(void, Tau_dynamic_start, const char *name, int is_phase)
{
	time_iteration(text_of(name), is_phase ? USER_PHASE : USER_TIMER, true, CALLER);
}

TAU_FUNCTION(void, Tau_dynamic_stop, const char *name, int is_phase)
{
	time_iteration(text_of(name), is_phase ? USER_PHASE : USER_TIMER, false, CALLER);
}

TAU_FUNCTION(void, Tau_stop_current_timer, void)
{
	stop_innermost(CALLER);
}

TAU_FUNCTION(void, Tau_global_stop, void)
{
	stop_innermost(CALLER);
}

TAU_FUNCTION(void, Tau_stop_all_timers, int thread)
{
	stop_all(CALLER);
}

TAU_FUNCTION(void, Tau_exit, const char *message)
{
	stop_all(CALLER);
}

TAU_FUNCTION(void *, Tau_get_userevent, const char *name)
{
	return name_for(EVENT_NAME, text_of(name), "");
}

TAU_FUNCTION(void, Tau_get_context_userevent, void **handle, const char *name)
{
	STORE(*handle, name_for(CONTEXT_EVENT_NAME, text_of(name), ""));
}

TAU_FUNCTION(void, Tau_userevent, void *event, double value)
{
	trigger(as_name(event), value, CALLER);
}

TAU_FUNCTION(void, Tau_userevent_thread, void *event, double value, int thread)
{
	trigger(as_name(event), value, CALLER);
}

TAU_FUNCTION(void, Tau_context_userevent, void *event, double value)
{
	trigger(as_name(event), value, CALLER);
}

TAU_FUNCTION(void, Tau_context_userevent_thread, void *event, double value, int thread)
{
	trigger(as_name(event), value, CALLER);
}

TAU_FUNCTION(void, Tau_trigger_userevent, const char *name, double value)
{
	trigger(name_for(EVENT_NAME, text_of(name), ""), value, CALLER);
}

TAU_FUNCTION(void, Tau_trigger_context_event, const char *name, double value)
{
	trigger(name_for(CONTEXT_EVENT_NAME, text_of(name), ""), value, CALLER);
}

TAU_FUNCTION(void, Tau_trigger_context_event_thread, const char *name, double value, int thread)
{
	trigger(name_for(CONTEXT_EVENT_NAME, text_of(name), ""), value, CALLER);
}

TAU_FUNCTION(void, Tau_metadata, const char *key, const char *value)
{
	set_metadata(text_of(key), text_of(value));
}

TAU_FUNCTION(void, Tau_context_metadata, const char *key, const char *value)
{
	set_metadata(text_of(key), text_of(value));
}

TAU_FUNCTION(void, Tau_phase_metadata, const char *key, const char *value)
{
	set_metadata(text_of(key), text_of(value));
}

TAU_FUNCTION(void, Tau_disable_instrumentation, void)
{
	set_paused(true);
}

TAU_FUNCTION(void, Tau_enable_instrumentation, void)
{
	set_paused(false);
}

void enable_groups(u64 bits, bool is_enabled)
{
	if (is_enabled)
		__atomic_fetch_and(&disabled_group_bits, ~bits, __ATOMIC_RELAXED);
	else
		__atomic_fetch_or(&disabled_group_bits, bits, __ATOMIC_RELAXED);
}

void enable_group_named(struct text group, bool is_enabled)
{
	struct name *name = name_for(GROUP_NAME, group, "");

	if (name)
		name->is_disabled = !is_enabled;
}

TAU_FUNCTION(void, Tau_enable_group, u64 bits)
{
	enable_groups(bits, true);
}

TAU_FUNCTION(void, Tau_disable_group, u64 bits)
{
	enable_groups(bits, false);
}

TAU_FUNCTION(u64, Tau_enable_all_groups, void)
{
	enable_groups(~0ULL, true);
	return 0;
}

TAU_FUNCTION(u64, Tau_disable_all_groups, void)
{
	enable_groups(~0ULL, false);
	return 0;
}

TAU_FUNCTION(u64, Tau_enable_group_name, const char *group)
{
	enable_group_named(text_of(group), true);
	return 0;
}

TAU_FUNCTION(u64, Tau_disable_group_name, const char *group)
{
	enable_group_named(text_of(group), false);
	return 0;
}

TAU_FUNCTION(u64, Tau_get_profile_group, const char *group)
{
	return USER_GROUP;
}

static int node;

/* Only for the program to read back: the launcher's variables give the rank. */
TAU_FUNCTION(void, Tau_set_node, int number)
{
	node = number;
}

TAU_FUNCTION(int, Tau_get_node, void)
{
	return node;
}

/* Programs index arrays with this, so it is dense from 0, in the order that threads ask. */
TAU_FUNCTION(int, Tau_get_thread, void)
{
	static u32 count;

	if (!this_thread.number)
		this_thread.number = ADD(count, 1) + 1;
	return (int)this_thread.number - 1;
}
