/*
 * Worlds of two ranks that send known amounts. Each process writes "sent FROM TO BYTES" to its own
 * file for each message, with ranks numbered on through the worlds.
 *
 *   worlds pair FIRST       only sends within its world, whose rank 0 has the number FIRST
 *   worlds spawn            also spawns two further worlds, one after the other, and talks to them
 *
 * With WAIT_FOR in the environment, each rank prints "ready" and waits for that file.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char buffer[1 << 16];
static FILE *ledger;
static int rank, size, first;

/* Every pair of ranks has a size of its own, so that no mix-up can go unseen. */
static void send_to(int number, int peer, MPI_Comm comm)
{
	int bytes = 1000 * (first + rank + 1) + 10 * number;

	for (int count = 0; count < 3; count++) {
		MPI_Send(buffer, bytes, MPI_CHAR, peer, 0, comm);
		fprintf(ledger, "sent %d %d %d\n", first + rank, number, bytes);
	}
}

static void receive_from(int peer, MPI_Comm comm)
{
	MPI_Status status;

	for (int count = 0; count < 3; count++)
		MPI_Recv(buffer, sizeof(buffer), MPI_CHAR, peer, 0, comm, &status);
}

static void wait_if_asked(void)
{
	if (!getenv("WAIT_FOR"))
		return;
	puts("ready");
	fflush(stdout);
	alarm(300); /* in case the test has failed */
	while (access(getenv("WAIT_FOR"), F_OK))
		usleep(20000);
}

/* The last rank alone spawns, so it is rank 0 to its workers, whatever it is in its world. */
static void manage(char *program, int first_worker)
{
	char numbers[2][16], *arguments[] = {"worker", numbers[0], numbers[1], NULL};
	MPI_Comm workers, merged;

	snprintf(numbers[0], sizeof(numbers[0]), "%d", first_worker);
	snprintf(numbers[1], sizeof(numbers[1]), "%d", rank);
	MPI_Comm_spawn(program, arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, &workers, MPI_ERRCODES_IGNORE);
	send_to(first_worker + 1, 1, workers);
	receive_from(0, workers);
	MPI_Intercomm_merge(workers, 0, &merged);
	send_to(first_worker, 1, merged);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(&workers);
}

static void work(int manager)
{
	MPI_Comm parent, merged;

	MPI_Comm_get_parent(&parent);
	if (rank == 1)
		receive_from(0, parent);
	else
		send_to(manager, 0, parent);
	MPI_Intercomm_merge(parent, 1, &merged);
	if (rank == 0)
		receive_from(0, merged);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(&parent);
}

int main(int argc, char **argv)
{
	char name[32];

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	first = argc > 2 ? atoi(argv[2]) : 0;
	snprintf(name, sizeof(name), "ledger.%d", first + rank);
	ledger = fopen(name, "w");
	wait_if_asked();
	if (rank == 1)
		receive_from(0, MPI_COMM_WORLD);
	else if (size > 1)
		send_to(first + 1, 1, MPI_COMM_WORLD);
	if (!strcmp(argv[1], "worker"))
		work(atoi(argv[3]));
	for (int spawn = 0; !strcmp(argv[1], "spawn") && rank == size - 1 && spawn < 2; spawn++)
		manage(argv[0], size + 2 * spawn);
	fclose(ledger);
	return MPI_Finalize();
}
