/* Loops that vectors would speed up, and loops with one obstacle each. They are never run. */
#include <emmintrin.h>
#include <math.h>

#define LOOP(name)                                                                      \
	void name(long n, double *restrict a, double *restrict b, double *restrict c, \
		  const int *restrict index)
#define CUBIC(x) (1 + (x) * (0.5 + (x) * (0.25 + (x) * 0.125)))

LOOP(polynomial)
{
	for (long i = 0; i < n; i++) /* the polynomial's loop */
		a[i] = CUBIC(b[i]);
}

LOOP(backwards)
{
	for (long i = n - 1; i >= 0; i--)
		a[i] = CUBIC(b[i]);
}

LOOP(triad)
{
	for (long i = 0; i < n; i++)
		a[i] = b[i] + 0.5 * c[i];
}

LOOP(quotient)
{
	for (long i = 0; i < n; i++)
		a[i] = b[i] / c[i];
}

LOOP(sum)
{
	double total = 0;

	for (long i = 0; i < n; i++)
		total += b[i] * c[i];
	a[0] = total;
}

LOOP(roots)
{
	for (long i = 0; i < n; i++)
		a[i] = sqrt(b[i]);
}

LOOP(gather)
{
	for (long i = 0; i < n; i++)
		a[i] = CUBIC(b[index[i]]);
}

LOOP(scatter)
{
	for (long i = 0; i < n; i++)
		a[index[i]] += CUBIC(b[i]);
}

LOOP(stride)
{
	for (long i = 0; i < n; i++)
		a[i] = CUBIC(b[8 * i]);
}

LOOP(column)
{
	for (long i = 0; i < n; i++)
		a[i] = CUBIC(b[n * i]);
}

LOOP(recurrence)
{
	for (long i = 1; i < n; i++)
		a[i] = b[i] + CUBIC(a[i - 1]);
}

LOOP(iteration)
{
	double x = b[0];

	for (long i = 0; i < n; i++)
		x = x * 0.999 + 0.5;
	a[0] = x;
}

LOOP(running_sum)
{
	double total = 0;

	for (long i = 0; i < n; i++)
		a[i] = total += CUBIC(b[i]);
}

LOOP(volatile_sum)
{
	volatile double total = 0;

	for (long i = 0; i < n; i++)
		total += CUBIC(b[i]);
}

LOOP(branch)
{
	for (long i = 0; i < n; i++)
		if (b[i] > 0)
			a[i] = CUBIC(b[i]);
}

LOOP(early_exit)
{
	for (long i = 0; i < n && b[i] > 0; i++)
		a[i] = CUBIC(b[i]);
}

LOOP(call)
{
	for (long i = 0; i < n; i++)
		a[i] = CUBIC(b[i]) + erf(c[i]);
}

LOOP(random_numbers)
{
	unsigned long state = 1;

	for (long i = 0; i < n; i++) {
		state = state * 6364136223846793005 + 1;
		a[i] = CUBIC(b[i]) * (int)(state >> 40);
	}
}

LOOP(long_counter)
{
	for (long i = 0; i < n; i++)
		a[i] = CUBIC((double)i);
}

LOOP(short_loop)
{
#pragma GCC unroll 1
	for (long i = 0; i < 7; i++)
		a[i] = CUBIC(b[i]);
}

LOOP(integers)
{
	for (long i = 0; i < n; i++)
		((long *)a)[i] = 3 * index[i] + 1;
}

LOOP(intrinsics)
{
	for (long i = 0; i < n; i += 2)
		_mm_storeu_pd(a + i, _mm_div_pd(_mm_loadu_pd(b + i), _mm_loadu_pd(c + i)));
}

LOOP(quotient_sse2)
{
	for (long i = 0; i < n; i++)
		a[i] = c[i] / b[i];
}

void rows(long count, long n, double *restrict a, double *restrict b)
{
	for (long row = 0; row < count; row++)
		for (long i = 0; i < n; i++)
			a[row * n + i] = CUBIC(b[row * n + i]);
}

void counts_in_memory(void)
{
	for (volatile long i = 0; i < 1000000; i++)
		continue;
}

void spills(long n, double *a, double (*f)(double))
{
	double x = a[0], y = a[1], z = a[2];

	for (long i = 0; i < n; i++) {
		x += f(y) * z;
		y += f(z) * x;
		z += f(x) * y;
	}
	a[0] = x + y + z;
}
