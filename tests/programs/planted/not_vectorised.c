/*
 * Evaluates a polynomial for each element of a small array. Flags decide whether that is done one
 * number at a time, in the vectors of any processor, or in those of this one.
 */
#include <stdio.h>

enum { SIZE = 1024, ROUNDS = 330000 };
#define QUARTIC(x, c) (1 + (x) * ((c) + (x) * (0.3 * (c) + (x) * (0.1 * (c) + (x) * 0.03 * (c)))))
static double inputs[SIZE], outputs[SIZE];

__attribute__((noinline)) void evaluate(long size, double *restrict y, const double *restrict x)
{
	for (long i = 0; i < size; i++) { /* the cause */
		double square = x[i] * x[i];

		y[i] = QUARTIC(x[i], 0.5) * QUARTIC(square, 0.25) +
		       QUARTIC(x[i], -0.75) * QUARTIC(square, -0.125);
	}
}

int main(int count, char **words)
{
	double sum = 0;

	for (int i = 0; i < SIZE; i++)
		inputs[i] = (double)i / SIZE;
	for (long round = 0; round < ROUNDS; round++) {
		evaluate(SIZE + 1 - count, outputs, inputs);
		sum += outputs[round % SIZE];
	}
	printf("%s: %g\n", words[0], sum);
}
