/*
 * Reaches MPI_Barrier in each way that a program can. Every way makes its own power of ten of
 * calls, so a total shows which of them were missed. It prints what must not change under a tool.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int barrier_t(MPI_Comm);

#if defined(PLUG_IN)
barrier_t *barrier_of_plug_in(int calls)
{
	while (calls--)
		MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Barrier;
}
#elif defined(TOOL)
static int barriers;

int MPI_Barrier(MPI_Comm comm)
{
	barriers++;
	return PMPI_Barrier(comm);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
	static typeof(&MPI_Bcast) next;

	next = next ?: dlsym(RTLD_NEXT, "MPI_Bcast");
	return next(buffer, count, type, root, comm);
}

int MPI_Finalize(void)
{
	printf("the tool saw %d\n", barriers);
	return PMPI_Finalize();
}
#elif defined(LOOKUP_TOOL)
void *dlsym(void *handle, const char *name)
{
	static typeof(&dlsym) real;

	real = real ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
	return real(handle, name);
}
#else
static barrier_t *volatile in_data = MPI_Barrier;

static void call(barrier_t *barrier, int calls)
{
	while (calls--)
		barrier(MPI_COMM_WORLD);
}

static void print_own_permissions(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[4096], permissions[5];

	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "reaching") && sscanf(line, "%*s %4s", permissions) == 1)
			printf("%s ", permissions);
	puts("");
}

/* The arguments are a plug-in and the flags to open it with. */
int main(int argc, char **argv)
{
	double data[5] = {0};
	Dl_info place;

	MPI_Init(NULL, NULL);
	MPI_Barrier(MPI_COMM_WORLD);
	call(in_data, 10);
	call(dlsym(RTLD_DEFAULT, "MPI_Barrier"), 100);
	call(dlsym(RTLD_NEXT, "MPI_Barrier"), 1000);
	call(dlsym(dlopen("libmpich.so.12", RTLD_LAZY), "MPI_Barrier"), 10000);
	barrier_t *(*in_plug_in)(int) = dlsym(dlopen(argv[1], atoi(argv[2])), "barrier_of_plug_in");
	barrier_t *of_plug_in = in_plug_in(100000);

	MPI_Bcast(data, 5, MPI_DOUBLE, 0, MPI_COMM_WORLD);
	dladdr(dlsym(RTLD_NEXT, "MPI_Barrier"), &place);
	printf("%s\n", strrchr(place.dli_fname, '/'));
	printf("%d %d %d\n", in_data == MPI_Barrier, in_data == dlsym(RTLD_DEFAULT, "MPI_Barrier"), in_data == of_plug_in);
	printf("%d", !!dlsym(RTLD_DEFAULT, "shmem_init"));
	puts(strrchr(dlerror(), ':'));
	print_own_permissions();
	return MPI_Finalize();
}
#endif
