/* Symbols that have the names of MPI's and TAU's functions, and are absent or something else. */
#include <dlfcn.h>
#include <stdio.h>

#if defined(CONSTANTS)
double Tau_start = 0.25, Tau_stop = 4, MPI_Send = 8;

double stretched(double factor)
{
	Tau_stop *= factor;
	return Tau_stop - Tau_start + MPI_Send;
}
#elif defined(NEEDS_MPI)
int MPI_Init(int *, char ***);

int enter(void)
{
	return MPI_Init(NULL, NULL);
}
#elif defined(ASKS_FOR_LARGE_COUNTS)
int MPI_Initialized(int *), MPI_Recv_c(void) __attribute__((weak));

int enter(void)
{
	int is_initialized;

	MPI_Initialized(&is_initialized);
	return !!MPI_Recv_c;
}
#else
double stretched(double factor);

/* The arguments are plug-ins. */
int main(int argc, char **argv)
{
	printf("%g\n", stretched(2));
	while (*++argv) {
		void *plug_in = dlopen(*argv, RTLD_NOW);

		if (plug_in)
			printf("gave %d\n", ((int (*)(void))dlsym(plug_in, "enter"))());
		else
			puts("does not load");
	}
}
#endif
