/* SPDX-License-Identifier: BSD-3-Clause */
/* The tool side of PerfStubs, which looks these up by name. */
#include "../core/exports.h"

EXPORT(void *, ps_tool_timer_create, const char *name)
{
	return timer_name(text_of(name), USER_TIMER, USER_GROUP);
}

EXPORT(void, ps_tool_timer_start, void *timer)
{
	start_timer(as_name(timer), CALLER);
}

EXPORT(void, ps_tool_timer_stop, void *timer)
{
	stop_timer(as_name(timer), CALLER);
}

EXPORT(void, ps_tool_start_string, const char *name)
{
	start_timer(timer_called(name, USER_TIMER), CALLER);
}

EXPORT(void, ps_tool_stop_string, const char *name)
{
	stop_timer(timer_called(name, USER_TIMER), CALLER);
}

EXPORT(void, ps_tool_stop_current, void)
{
	stop_innermost(CALLER);
}

static struct name *phase(const char *name, int iteration)
{
	char index[INDEX_BYTES];

	return timer_from(PIECES(text_of(name), index_text(index, iteration)), USER_PHASE, USER_GROUP);
}

EXPORT(void, ps_tool_dynamic_phase_start, const char *name, int iteration)
{
	start_timer(phase(name, iteration), CALLER);
}

EXPORT(void, ps_tool_dynamic_phase_stop, const char *name, int iteration)
{
	stop_timer(phase(name, iteration), CALLER);
}

EXPORT(void *, ps_tool_create_counter, const char *name)
{
	return name_for(EVENT_NAME, text_of(name), "");
}

EXPORT(void, ps_tool_sample_counter, void *counter, double value)
{
	trigger(as_name(counter), value, CALLER);
}

EXPORT(void, ps_tool_set_parameter, const char *name, s64 value)
{
	trigger(name_for(CONTEXT_EVENT_NAME, text_of(name), ""), (double)value, CALLER);
}

EXPORT(void, ps_tool_set_metadata, const char *key, const char *value)
{
	set_metadata(text_of(key), text_of(value));
}

EXPORT(void, ps_tool_pause_measurement, void)
{
	set_paused(true);
}

EXPORT(void, ps_tool_resume_measurement, void)
{
	set_paused(false);
}

/* Answers an unsupported query with a structure of `words` zeros. */
static void answer_nothing(const char *query, u64 *answer, int words)
{
	while (words--)
		answer[words] = 0;
	remark(TS_KIND_UNSUPPORTED, query);
}

EXPORT(void, ps_tool_get_timer_data, u64 *data)
{
	answer_nothing("ps_tool_get_timer_data", data, 5);
}

EXPORT(void, ps_tool_get_counter_data, u64 *data)
{
	answer_nothing("ps_tool_get_counter_data", data, 7);
}

EXPORT(void, ps_tool_get_metadata, u64 *data)
{
	answer_nothing("ps_tool_get_metadata", data, 3);
}
