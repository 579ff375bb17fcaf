/* Relaxes a small grid. The problem is to be built with -O0, and the cure is -O2. */
#include <stdio.h>

enum { SIDE = 60, SWEEPS = 80000 };
static int heights[2][SIDE][SIDE];

__attribute__((noinline)) void relax(int side, int to[][SIDE], int from[][SIDE])
{
	for (int row = 1; row < side - 1; row++)
		for (int column = 1; column < side - 1; column++) { /* the cause */
			int across = from[row][column - 1] + from[row][column + 1];
			int down = from[row - 1][column] + from[row + 1][column];

			to[row][column] = (across + down + 2) >> 2;
		}
}

int main(int count, char **words)
{
	for (int column = 0; column < SIDE; column++)
		heights[0][0][column] = heights[1][0][column] = 1000;
	for (int sweep = 0; sweep < SWEEPS; sweep++)
		relax(SIDE + 1 - count, heights[(sweep + 1) % 2], heights[sweep % 2]);
	printf("%s: %d\n", words[0], heights[0][SIDE / 2][SIDE / 2]);
}
