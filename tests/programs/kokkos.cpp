#include <Kokkos_Core.hpp>
#include <cstdio>

int main(int argc, char **argv)
{
	Kokkos::ScopeGuard kokkos(argc, argv);
	double total = 0;

	Kokkos::Profiling::pushRegion("solve");
	for (int step = 0; step < 3; step++) {
		Kokkos::parallel_for("fill", 100, KOKKOS_LAMBDA(int) {});
		Kokkos::parallel_reduce("norm", 100, KOKKOS_LAMBDA(int i, double &sum) { sum += i; }, total);
	}
	Kokkos::Profiling::popRegion();
	printf("%g\n", total);
}
