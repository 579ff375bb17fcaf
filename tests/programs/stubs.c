/* Finds the tool's functions as PerfStubs does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#define TOOL(name, result, ...) ((result(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, "ps_tool_" #name))

int main(void)
{
	if (!TOOL(initialize, void, void))
		return !puts("no tool");
	printf("Found ps_tool_initialize(), registering tool\n");
	TOOL(initialize, void, void)();
	void *timer = TOOL(timer_create, void *, const char *)("main [{stubs.c} {8}]");
	void *counter = TOOL(create_counter, void *, const char *)("bytes");

	TOOL(timer_start, void, void *)(timer);
	TOOL(dynamic_phase_start, void, const char *, int)("step", 7);
	TOOL(start_string, void, const char *)("write");
	TOOL(sample_counter, void, void *, double)(counter, 512);
	TOOL(pause_measurement, void, void)();
	TOOL(sample_counter, void, void *, double)(counter, 1);
	TOOL(resume_measurement, void, void)();
	TOOL(stop_current, void, void)();
	TOOL(dynamic_phase_stop, void, const char *, int)("step", 7);
	TOOL(set_metadata, void, const char *, const char *)("engine", "BP5");
	TOOL(timer_stop, void, void *)(timer);
	TOOL(finalize, void, void)();
	printf("the program's own line\n");
}
