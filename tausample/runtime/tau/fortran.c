/* SPDX-License-Identifier: BSD-3-Clause */
/* TAU's Fortran calls. Compilers pass each string's length after the other arguments. */
#include "tau.h"

#define DEFAULT_GROUP 0xffffffffUL

/* A handle is the caller's `integer(2)`, which need not be aligned for a pointer. */
typedef void *handle __attribute__((aligned(4)));

/* Returns a Fortran string without the blanks that pad it. */
static struct text trimmed(const char *start, int length)
{
	struct text text = {start, 0};

	for (; length > 0 && *text.start == ' '; length--)
		text.start++;
	while (length > 0 && text.length < (size_t)length && text.length < LONGEST_NAME && text.start[text.length])
		text.length++;
	while (text.length && text.start[text.length - 1] == ' ')
		text.length--;
	return text;
}

static void *timer_of(struct pieces name, bool is_phase)
{
	return timer_from(name, is_phase ? "TAU_DEFAULT|TAU_PHASE" : "TAU_DEFAULT", DEFAULT_GROUP);
}

static void *new_timer(struct text name, bool is_phase)
{
	return timer_of(PIECES(name), is_phase);
}

static void *new_iteration(struct text name, int iteration, bool is_phase)
{
	char index[INDEX_BYTES];

	return timer_of(PIECES(name, index_text(index, iteration)), is_phase);
}

TAU_FUNCTION(void, tau_start_, const char *name, int length)
{
	start_named(trimmed(name, length), USER_TIMER, CALLER);
}

TAU_FUNCTION(void, tau_stop_, const char *name, int length)
{
	stop_named(trimmed(name, length), CALLER);
}

TAU_FUNCTION(void, tau_static_timer_start_, const char *name, int length)
{
	start_named(trimmed(name, length), USER_TIMER, CALLER);
}

TAU_FUNCTION(void, tau_static_timer_stop_, const char *name, int length)
{
	stop_named(trimmed(name, length), CALLER);
}

TAU_FUNCTION(void, tau_static_phase_start_, const char *name, int length)
{
	start_named(trimmed(name, length), USER_PHASE, CALLER);
}

TAU_FUNCTION(void, tau_static_phase_stop_, const char *name, int length)
{
	stop_named(trimmed(name, length), CALLER);
}

/* TAU counts these itself, and ignores the iteration that it is given. */
TAU_FUNCTION(void, tau_dynamic_timer_start_, void *iteration, const char *name, int length)
{
	time_iteration(trimmed(name, length), USER_TIMER, true, CALLER);
}

TAU_FUNCTION(void, tau_dynamic_timer_stop_, void *iteration, const char *name, int length)
{
	time_iteration(trimmed(name, length), USER_TIMER, false, CALLER);
}

TAU_FUNCTION(void, tau_dynamic_phase_start_, void *iteration, const char *name, int length)
{
	time_iteration(trimmed(name, length), USER_PHASE, true, CALLER);
}

TAU_FUNCTION(void, tau_dynamic_phase_stop_, void *iteration, const char *name, int length)
{
	time_iteration(trimmed(name, length), USER_PHASE, false, CALLER);
}

/* A handle that was never zeroed is not one of ours either. */
TAU_FUNCTION(void, tau_profile_timer_, handle *timer, const char *name, int length)
{
	if (!as_name(*timer))
		*timer = new_timer(trimmed(name, length), false);
}

TAU_FUNCTION(void, tau_phase_create_static_, handle *timer, const char *name, int length)
{
	if (!as_name(*timer))
		*timer = new_timer(trimmed(name, length), true);
}

TAU_FUNCTION(void, tau_profile_timer_dynamic_, handle *timer, const char *name, int length)
{
	*timer = new_timer(trimmed(name, length), false);
}

TAU_FUNCTION(void, tau_phase_create_dynamic_, handle *timer, const char *name, int length)
{
	*timer = new_timer(trimmed(name, length), true);
}

TAU_FUNCTION(void, tau_profile_dynamic_iter_, const int *iteration, handle *timer, const char *name, int length)
{
	*timer = new_iteration(trimmed(name, length), *iteration, false);
}

TAU_FUNCTION(void, tau_phase_dynamic_iter_, const int *iteration, handle *timer, const char *name, int length)
{
	*timer = new_iteration(trimmed(name, length), *iteration, true);
}

TAU_FUNCTION(void, tau_profile_start_, handle *timer)
{
	start_timer(as_name(*timer), CALLER);
}

TAU_FUNCTION(void, tau_profile_stop_, handle *timer)
{
	stop_timer(as_name(*timer), CALLER);
}

TAU_FUNCTION(void, tau_phase_start_, handle *timer)
{
	start_timer(as_name(*timer), CALLER);
}

TAU_FUNCTION(void, tau_phase_stop_, handle *timer)
{
	stop_timer(as_name(*timer), CALLER);
}

TAU_FUNCTION(void, tau_profile_exit_, void)
{
	stop_all(CALLER);
}

TAU_FUNCTION(void, tau_register_event_, handle *event, const char *name, int length)
{
	if (!as_name(*event))
		*event = name_for(EVENT_NAME, trimmed(name, length), "");
}

TAU_FUNCTION(void, tau_register_context_event_, handle *event, const char *name, int length)
{
	if (!as_name(*event))
		*event = name_for(CONTEXT_EVENT_NAME, trimmed(name, length), "");
}

TAU_FUNCTION(void, tau_event_, handle *event, const double *value)
{
	trigger(as_name(*event), *value, CALLER);
}

TAU_FUNCTION(void, tau_context_event_, handle *event, const double *value)
{
	trigger(as_name(*event), *value, CALLER);
}

TAU_FUNCTION(void, tau_metadata_, const char *key, const char *value, int key_length, int value_length)
{
	set_metadata(trimmed(key, key_length), trimmed(value, value_length));
}

TAU_FUNCTION(void, tau_disable_instrumentation_, void)
{
	set_paused(true);
}

TAU_FUNCTION(void, tau_enable_instrumentation_, void)
{
	set_paused(false);
}

TAU_FUNCTION(void, tau_enable_all_groups_, void)
{
	enable_groups(~0ULL, true);
}

TAU_FUNCTION(void, tau_disable_all_groups_, void)
{
	enable_groups(~0ULL, false);
}

TAU_FUNCTION(void, tau_enable_group_name_, const char *group, int length)
{
	enable_group_named(trimmed(group, length), true);
}

TAU_FUNCTION(void, tau_disable_group_name_, const char *group, int length)
{
	enable_group_named(trimmed(group, length), false);
}
