/*
 * Small numerical kernels, against which the estimates of not_optimised and not_vectorised are
 * checked. The arguments are the seconds for each, and their names. It prints the time of one call.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KERNEL(name)                                                                     \
	__attribute__((noinline)) void name(long n, double *restrict a, double *restrict b, \
					    double *restrict c, const int *restrict index)

enum { IN_L1 = 1000, IN_L2 = 12000, IN_MEMORY = 6000000, SIDE = 100 };

KERNEL(triad)
{
	for (long i = 0; i < n; i++)
		a[i] = b[i] + 0.5 * c[i];
}

KERNEL(polynomial)
{
	for (long i = 0; i < n; i++) {
		double x = b[i];

		a[i] = 1 + x * (0.5 + x * (0.16 + x * (0.04 + x * (0.008 + x * 0.001))));
	}
}

KERNEL(dot)
{
	double sum = 0;

	for (long i = 0; i < n; i++)
		sum += b[i] * c[i];
	a[0] = sum;
}

KERNEL(quotient)
{
	for (long i = 0; i < n; i++)
		a[i] = (b[i] - c[i]) / (b[i] + c[i]);
}

KERNEL(potential)
{
	double sum = 0;

	for (long i = 0; i < n; i++) {
		double dx = b[i] - 0.3, dy = c[i] - 0.7;

		sum += 1 / sqrt(dx * dx + dy * dy + 0.01);
	}
	a[0] = sum;
}

KERNEL(stencil)
{
	for (long i = SIDE; i < n - SIDE; i++)
		a[i] = 0.25 * (b[i - 1] + b[i + 1] + b[i - SIDE] + b[i + SIDE]) - c[i];
}

KERNEL(matrices)
{
	for (int row = 0; row < SIDE; row++)
		for (int k = 0; k < SIDE; k++)
			for (int column = 0; column < n / SIDE; column++)
				a[row * SIDE + column] += b[row * SIDE + k] * c[k * SIDE + column];
}

KERNEL(gather)
{
	for (long i = 0; i < n; i++)
		a[i] = b[index[i]] * c[i] + 1;
}

KERNEL(recurrence)
{
	for (long i = 1; i < n; i++)
		a[i] = b[i] - 0.5 * a[i - 1];
}

KERNEL(branches)
{
	for (long i = 0; i < n; i++)
		if (index[i] & 1)
			a[i] = b[i] * c[i] + 1;
}

KERNEL(calls)
{
	for (long i = 0; i < n; i++)
		a[i] = 2 * exp(b[i]) + c[i];
}

KERNEL(hash)
{
	unsigned long state = 1;

	for (long i = 0; i < n; i++)
		state = (state ^ index[i]) * 1099511628211 + (state >> 29);
	a[0] = state;
}

static double square(double x)
{
	return x * x;
}

KERNEL(small_calls)
{
	for (long i = 0; i < n; i++)
		a[i] = square(b[i]) + square(c[i]);
}

static const struct {
	const char *name;
	void (*run)(long, double *, double *, double *, const int *);
} KERNELS[] = {
#define ENTRY(name) {#name, name}
	ENTRY(triad),	ENTRY(polynomial), ENTRY(dot),	  ENTRY(quotient),   ENTRY(potential),
	ENTRY(stencil), ENTRY(matrices),   ENTRY(gather), ENTRY(recurrence), ENTRY(branches),
	ENTRY(calls),	ENTRY(hash),	   ENTRY(small_calls),
};

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int count, char **words)
{
	double seconds = atof(words[1]);
	long n = !strcmp(words[2], "L1") ? IN_L1 : !strcmp(words[2], "L2") ? IN_L2 : IN_MEMORY;
	long room = (n > IN_L2 ? n : IN_L2) + 72, repeats = 1 + 1000000 / n;
	double *a = aligned_alloc(64, 3 * room * sizeof(double)), *b = a + room, *c = b + room;
	int *index = malloc(n * sizeof(int));
	unsigned long random = 1;

	for (long i = 0; i < 3 * room; i++)
		a[i] = 1 + (i & 63) / 64.0;
	for (long i = 0; i < n; i++) {
		random = random * 6364136223846793005 + 1442695040888963407;
		index[i] = (random >> 32) * n >> 32;
	}
	for (int word = 3; word < count; word++)
		for (size_t k = 0; k < sizeof(KERNELS) / sizeof(*KERNELS); k++) {
			double start = cpu_seconds(), end = start, least = INFINITY;

			if (strcmp(KERNELS[k].name, words[word]))
				continue;
			while (end - start < seconds) {
				double before = end;

				for (long turn = 0; turn < repeats; turn++)
					KERNELS[k].run(n, a, b, c, index);
				end = cpu_seconds();
				least = fmin(least, end - before);
			}
			printf("%s %g\n", words[word], least / repeats);
		}
}
