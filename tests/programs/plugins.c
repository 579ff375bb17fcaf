/* Loads, runs and unloads each library in turn, and prints where it was. */
#include "spin.h"
#include <dlfcn.h>

static KEEP void use(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	void (*run)(void) = dlsym(library, "plugin_run");

	printf("%lx\n", (unsigned long)run >> 12);
	run();
	dlclose(library);
}

KEEP void use_first(const char *path) { use(path); NO_TAIL_CALL; }
KEEP void use_second(const char *path) { use(path); NO_TAIL_CALL; }

int main(int argc, char **argv)
{
	for (int round = 0; round < 8; round++) {
		use_first(argv[1]);
		use_second(argv[2]);
	}
}
