#include "spin.h"

enum { SIZE = 200 };
double a[SIZE][SIZE], b[SIZE][SIZE], c[SIZE][SIZE];

INLINE double dot(int row, int column, int size)
{
	double sum = 0;

	for (int k = 0; k < size; k++) /* innermost */
		sum += a[row][k] * b[k][column]; /* product */
	return sum;
}

KEEP void multiply(int size)
{
	for (int row = 0; row < size; row++) { /* rows */
		for (int column = 0; column < size; column++) { /* columns */
			c[row][column] = dot(row, column, size);
		}
	}
}

int main(void)
{
	REPEAT_FOR(0.4) multiply(SIZE); /* repeating */
}
