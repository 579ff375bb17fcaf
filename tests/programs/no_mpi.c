/* Looks for MPI in the ways that serial programs do, and then opens two plug-ins with stubs for it. */
#include <dlfcn.h>
#include <stdio.h>

#if defined(STUBS)
int MPI_Comm_size(int comm, int *size)
{
	*size = STUBS;
	return 0;
}

int stubs_size(void)
{
	int size;

	MPI_Comm_size(0, &size);
	return size;
}
#else
extern int MPI_Initialized(int *) __attribute__((weak));
extern void shmem_init(void) __attribute__((weak));
void (*volatile starter)(void) = shmem_init;

int main(int argc, char **argv)
{
	printf("%d %d %d", !!MPI_Initialized, !!starter, !!dlsym(RTLD_DEFAULT, "MPI_Init"));
	for (int index = 1; index < argc; index++) {
		void *plug_in = dlopen(argv[index], RTLD_NOW);

		printf(" %d", ((int (*)(void))dlsym(plug_in, "stubs_size"))());
		dlclose(plug_in);
	}
}
#endif
