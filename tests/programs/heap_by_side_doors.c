/* Blocks that are taken or freed without the program's own malloc and free. One alone is lost. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#ifdef PLUG_IN
void release(void *block)
{
	free(block);
}

void *lose(void)
{
	void *volatile block = malloc(777); /* in the plug-in */

	return block;
}
#else
void __libc_free(void *);

int main(int argc, char **argv)
{
	void *plug_in = dlopen(argv[1], RTLD_LAZY | RTLD_DEEPBIND), *libc = dlopen("libc.so.6", RTLD_LAZY);
	void (*doors[])(void *) = {dlsym(plug_in, "release"), dlsym(libc, "free"), dlsym(RTLD_NEXT, "free"), __libc_free};

	for (int door = 0; door < 4; door++)
		doors[door](malloc(1000)); /* freed elsewhere */
	((void *(*)(void))dlsym(plug_in, "lose"))();
}
#endif
