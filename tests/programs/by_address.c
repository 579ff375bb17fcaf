/*
 * Calls a library's function by its offset, which no wrapper can come between. It goes on for as
 * many CPU seconds as the third argument says, and then until the file of the fourth exists.
 */
#include "spin.h"

#include <dlfcn.h>
#include <link.h>

int main(int count, char **arguments)
{
	struct link_map *library;
	void *handle = count == 5 ? dlopen(arguments[1], RTLD_NOW) : NULL;

	if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &library))
		return 1;
	double (*function)(void) = (void *)(library->l_addr + strtoul(arguments[2], NULL, 16));

	for (double until = cpu_seconds() + atof(arguments[3]); cpu_seconds() < until || access(arguments[4], F_OK);)
		for (int turn = 0; turn < 1000; turn++)
			function();
	return 0;
}
