/* Calls each function of the tool through the type that Kokkos's header gives it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <impl/Kokkos_Profiling_C_Interface.h>

#define TOOL(name, type) ((Kokkos_##type##Function)dlsym(RTLD_DEFAULT, "kokkosp_" #name))
#define KERNEL(kind) \
	(TOOL(begin_parallel_##kind, Profiling_begin)("k", 0, &kernel), TOOL(end_parallel_##kind, Profiling_end)(kernel))

int main(void)
{
	struct Kokkos_Tools_ToolSettings settings = {.requires_global_fencing = true, .padding = {true}};
	uint32_t sections[2] = {0, 77};
	uint64_t kernel;

	TOOL(init_library, Profiling_init)(0, KOKKOSP_INTERFACE_VERSION, 0, NULL);
	TOOL(request_tool_settings, Tools_requestToolSettings)(1, &settings);
	TOOL(declare_metadata, Profiling_declareMetadata)("space", "Serial");
	TOOL(create_profile_section, Profiling_createProfileSection)("section", &sections[0]);
	TOOL(push_profile_region, Profiling_push)("region");
	TOOL(start_profile_section, Profiling_startProfileSection)(sections[0]);
	KERNEL(for), KERNEL(reduce), KERNEL(scan);
	TOOL(profile_event, Profiling_profileEvent)("event");
	TOOL(stop_profile_section, Profiling_stopProfileSection)(sections[0]);
	TOOL(pop_profile_region, Profiling_pop)();
	TOOL(finalize_library, Profiling_finalize)();
	return settings.requires_global_fencing || !settings.padding[0] || sections[1] != 77;
}
