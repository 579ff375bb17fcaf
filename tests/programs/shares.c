#include "spin.h"

KEEP void one(double unit)
{
	BURN(unit); /* first */
}

KEEP void two(double unit)
{
	BURN(2 * unit); /* second */
}

KEEP void four(double unit)
{
	BURN(4 * unit); /* third */
}

int main(int argc, char **argv)
{
	one(atof(argv[1]));
	two(atof(argv[1]));
	four(atof(argv[1]));
	printf("%f\n", cpu_seconds());
}
