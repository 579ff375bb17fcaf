/* A healthy program. The problem is noise_maker.c, which runs on its CPU. */
#include <stdio.h>
#include <stdlib.h>

#include "work.h"

int main(int argc, char **argv)
{
	printf("%lu\n", stir(argc, argc > 1 ? atol(argv[1]) : 450000000));
}
