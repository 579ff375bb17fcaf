/* With LIBRARY, two versions of a function. Otherwise a program that calls both. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int MPI_Comm_size(int comm, int *size), old_size(int comm, int *size);

#ifdef LIBRARY
__asm__(".symver old_size,MPI_Comm_size@OLD\n.symver new_size,MPI_Comm_size@@NEW");

int old_size(int comm, int *size)
{
	return *size = 1;
}

int new_size(int comm, int *size)
{
	return *size = 2;
}

int MPI_Init(void)
{
	return 0;
}
#else
__asm__(".symver old_size,MPI_Comm_size@OLD");

int main(void)
{
	int (*looked_up)(int, int *) = dlvsym(RTLD_DEFAULT, "MPI_Comm_size", "OLD"), size;

	for (int round = 0; round < 2; round++)
		printf("%d %d %d\n", MPI_Comm_size(0, &size), old_size(0, &size), looked_up(0, &size));
}
#endif
