/* As a library, a region and perhaps an OMPT tool. As a program, one that looks for OpenMP. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#ifdef TOOL
#include <omp-tools.h>

static int regions;

static void on_region(void)
{
	regions++;
}

static int initialize(ompt_function_lookup_t look_up, int device, ompt_data_t *data)
{
	((ompt_set_callback_t)look_up("ompt_set_callback"))(ompt_callback_parallel_begin, on_region);
	return 1;
}

static void finalize(ompt_data_t *data)
{
	printf("the tool saw %d\n", regions);
}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime)
{
	static ompt_start_tool_result_t tool = {initialize, finalize};

	return TOOL ? &tool : NULL;
}
#elif defined(_OPENMP)
#include <omp.h>

/* It comes out wrong if the calls do not all reach one copy of the runtime. */
int team_sum(void)
{
	int sum = 0;

#pragma omp parallel num_threads(3)
#pragma omp critical
	sum += omp_get_thread_num() + omp_get_num_threads();
	return sum;
}

__attribute__((constructor)) static void start(void)
{
	team_sum();
}
#else
void GOMP_parallel(void) __attribute__((weak));
void omp_set_lock(void) __attribute__((weak));

/* Arguments are pairs of dlopen's flags and a library. All are opened before any is called. */
int main(int count, char **arguments)
{
	void *handles[8];
	int flags, opened = 0;

	printf("%d", GOMP_parallel || omp_set_lock || dlsym(RTLD_DEFAULT, "GOMP_barrier") ||
			     dlvsym(RTLD_DEFAULT, "GOMP_parallel", "GOMP_4.0"));
	for (int index = 1; index < count && sscanf(arguments[index], "%d", &flags); index += 2)
		handles[opened++] = dlopen(arguments[index + 1], flags);
	for (int index = 0; index < opened; index++)
		printf(" %d", ((int (*)(void))dlsym(handles[index], "team_sum"))());
	puts("");
	return 0;
}
#endif
