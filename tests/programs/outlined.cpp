/* gcc names a region's body after its function. main's region takes longer than mesh::sweep. */
#include "spin.h"

namespace mesh {
KEEP void sweep(int threads)
{
#pragma omp parallel num_threads(threads)
	cpu_seconds();
}
}

int main()
{
	for (int step = 0; step < 3; step++)
		mesh::sweep(2);
#pragma omp parallel num_threads(2)
	usleep(50000);
}
