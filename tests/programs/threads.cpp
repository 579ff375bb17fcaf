// Threads that the program names, and ones that it does not.
#include "spin.h"

#include <pthread.h>
#include <thread>

static KEEP void *writer(void *name)
{
	if (name)
		pthread_setname_np(pthread_self(), static_cast<char *>(name));
	spin(0.05);
	NO_TAIL_CALL;
	return nullptr;
}

namespace mesh {
KEEP void refine(double seconds)
{
	spin(seconds);
	NO_TAIL_CALL;
}
}

int main()
{
	pthread_t threads[2];
	char name[] = "chosen";

	pthread_create(&threads[0], nullptr, writer, nullptr);
	pthread_create(&threads[1], nullptr, writer, name);
	std::thread(mesh::refine, 0.05).join();
	for (pthread_t thread : threads)
		pthread_join(thread, nullptr);
#pragma omp parallel num_threads(2)
	mesh::refine(0.05);
}
