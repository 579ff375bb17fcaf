// Loops whose tests and steps are inlined calls. Each line that opens one has the mark LOOP.
#include <list>
#include <vector>

struct Mesh {
	std::vector<double> volumes, masses;
	int size() const { return volumes.size(); }
	double &volume(int i) { return volumes[i]; }
	double &mass(int i) { return masses[i]; }
};
void consume(double &value);

extern "C" void over_a_range(std::vector<double> &values)
{
	for (double &value : values) { // LOOP
		value *= 3;
		value += 1;
	}
}

extern "C" double over_a_list(std::list<double> &values)
{
	double sum = 0;

	for (auto each = values.begin(); each != values.end(); ++each) { // LOOP
		consume(*each);
		sum += *each;
	}
	return sum;
}

extern "C" void through_accessors(Mesh &mesh)
{
	for (int i = 0; i < mesh.size(); ++i) { // LOOP
		double volume = mesh.volume(i);

		mesh.mass(i) = 2 * volume;
	}
}

extern "C" void through_accessors_in_parallel(Mesh &mesh, int n)
{
#pragma omp parallel for firstprivate(n)
	for (int i = 0; i < n; ++i) { // LOOP
		double volume = mesh.volume(i);

		mesh.mass(i) = 2 * volume;
	}
}
