#include "spin.h"

KEEP void region(void)
{
#pragma omp parallel num_threads(3)
	{
		spin(0.1);
		NO_TAIL_CALL;
	}
	NO_TAIL_CALL;
}

int main(void)
{
	region();
	return 0;
}
