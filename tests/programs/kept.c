/* A little of all that a recording can hold, on two ranks. tests/recordings has its recordings. */
#include <TAU.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void *volatile leaked;

__attribute__((noipa)) void compute(void)
{
	for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 50;)
		for (int turn = 0; turn < 100000; turn++)
			__asm__ volatile("");
}

int main(int argc, char **argv)
{
	static char message[96];
	int rank, file = open("/dev/null", O_WRONLY);

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	TAU_METADATA("Case", "kept");
	for (int step = 1; step <= 5; step++) {
		TAU_START("step");
		compute();
		TAU_TRIGGER_EVENT("residual", 1.0 / step);
		MPI_Sendrecv_replace(message, sizeof(message), MPI_CHAR, 1 - rank, step, 1 - rank, step, MPI_COMM_WORLD,
				     MPI_STATUS_IGNORE);
		leaked = malloc(1000);
		if (write(file, message, 7) != 7)
			return 1;
		usleep(10000);
		TAU_STOP("step");
	}
	MPI_Finalize();
}
