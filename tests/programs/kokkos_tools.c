/* With TOOL, a user's Kokkos tool. Otherwise a stand-in for how Kokkos 4 chooses and loads one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef TOOL
void kokkosp_push_profile_region(const char *label)
{
	printf("their tool: %s\n", label);
}

void kokkosp_pop_profile_region(void)
{
}
#else
int main(void)
{
	const char *old = getenv("KOKKOS_PROFILE_LIBRARY"), *new = getenv("KOKKOS_TOOLS_LIBS");

	if (old && new && strcmp(old, new))
		abort();
	if (old)
		puts("the old variable is deprecated");
#ifdef WITHOUT_LIBDL
	if (new)
		puts("'KOKKOS_TOOLS_LIBS' ignored because kokkos-tools is disabled.");
	return !dlopen(NULL, RTLD_NOW); /* as a program with plug-ins of its own does */
#else
	void *tool = old || new ? dlopen(new ?: old, RTLD_NOW | RTLD_GLOBAL) : NULL;

	if (tool) {
		((void (*)(const char *))dlsym(tool, "kokkosp_push_profile_region"))("solve");
		((void (*)(void))dlsym(tool, "kokkosp_pop_profile_region"))();
	}
#endif
}
#endif
