/* With PLUG_IN, a plug-in that registers itself from an init function of its own. Otherwise its host. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

#ifdef PLUG_IN
extern void (*registered)(void);

static void work(void)
{
	for (int round = 0; round < 100; round++)
		MPI_Barrier(MPI_COMM_WORLD);
}

void sign_up(void)
{
	registered = work;
}
#else
void (*registered)(void);

/* With a second argument it also opens a library in a new namespace. */
int main(int argc, char **argv)
{
	MPI_Init(NULL, NULL);
	if (!dlopen(argv[1], RTLD_NOW) || (argc > 2 && !dlmopen(LM_ID_NEWLM, argv[2], RTLD_NOW)))
		return 1;
	registered();
	return MPI_Finalize();
}
#endif
