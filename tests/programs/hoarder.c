/* Opens a region, and then asks for all but a twelfth of its limit on address space. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

int main(void)
{
	struct rlimit limit;
	int threads = 0;

#pragma omp parallel num_threads(1) reduction(+ : threads)
	threads++;
	getrlimit(RLIMIT_AS, &limit);
	void *volatile block = malloc(limit.rlim_cur - limit.rlim_cur / 12);

	puts(block && threads ? "got it" : "out of memory");
}
