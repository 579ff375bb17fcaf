/* Loops of many forms, to be compiled and never run. Each line that opens one has the mark LOOP. */
#include <math.h>
#include <stdlib.h>

struct link {
	struct link *next;
	double value;
};
void consume(double *values);

void scale(int n, double *restrict to, const double *restrict from, double factor)
{
	for (int i = 0; i < n; i++) { /* LOOP */
		double scaled = factor * from[i];

		to[i] = scaled + 1;
	}
}

void scale_overlapping(int n, double *to, const double *from)
{
	int i;
	double factor = 0.25;

	for (i = 0; i < n; i++) { /* LOOP */
		to[i] = factor * from[i];
		to[i] += 3;
	}
}

void smooth(int n, double (*to)[n], double (*from)[n])
{
	for (int row = 1; row < n - 1; row++) { /* LOOP */
		for (int column = 1; column < n - 1; column++) { /* LOOP */
			double across = from[row][column - 1] + from[row][column + 1];
			double down = from[row - 1][column] + from[row + 1][column];

			to[row][column] = 0.25 * (across + down);
		}
	}
}

void multiply(int n, double *c, const double *a, const double *b)
{
	for (int i = 0; i < n; i++) /* LOOP */
		for (int j = 0; j < n; j++) { /* LOOP */
			double sum = 0;

			for (int k = 0; k < n; k++) /* LOOP */
				sum += a[i * n + k] * b[k * n + j];
			c[i * n + j] = sum;
		}
}

double walk(const struct link *link)
{
	double sum = 0;

	while (link) { /* LOOP */
		sum += link->value;
		link = link->next;
	}
	return sum;
}

double halve(double value, double *trail)
{
	do { /* LOOP */
		*trail++ = value;
		value = 0.5 * value - 1;
	} while (value > 1);
	return value;
}

int search(int n, const double *values, double wanted)
{
	for (int i = 0; i < n; i++) { /* LOOP */
		if (values[i] < 0)
			continue;
		if (values[i] == wanted)
			return i;
		if (values[i] > 1e9)
			break;
	}
	return -1;
}

void check(int n, double *values)
{
	for (int i = 0; i < n; i++) { /* LOOP */
		consume(values + i);
		values[i] = sqrt(values[i]);
		if (values[i] <= 0)
			exit(1);
	}
}

void check_in_parallel(int n, double *values)
{
#pragma omp parallel for
	for (int i = 0; i < n; i++) { /* LOOP */
		consume(values + i);
		values[i] = 2 * values[i];
		if (values[i] <= 0)
			exit(1);
	}
}

void scale_in_parallel(int n, double *restrict to, const double *restrict from)
{
#pragma omp parallel
	{
		consume(to);
#pragma omp for
		for (int i = 0; i < n; i++) { /* LOOP */
			double scaled = 3 * from[i];

			to[i] = scaled + 1;
		}
	}
}

void smooth_in_parallel(int n, double *to, const double *from)
{
#pragma omp parallel for schedule(dynamic)
	for (int row = 1; row < n - 1; row++) { /* LOOP */
		double weight = 1.0 / row;

		for (int column = 1; column < n - 1; column++) { /* LOOP */
			double across = from[row * n + column - 1] + from[row * n + column + 1];

			to[row * n + column] = weight * across;
		}
	}
}
