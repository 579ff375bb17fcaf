/* Two ranks exchange messages in every way. Each has a size of its own, which is noted in `sent.RANK`. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static char out[4096], in[3][4096];
static FILE *ledger;
static int rank, size = 100;

/* Returns the size. `comm` only tells the communicators apart. */
static int next(const char *comm, int tag)
{
	size += 2;
	fprintf(ledger, "%s %d %d\n", comm, tag, size + rank);
	return size + rank;
}

int main(int argc, char **argv)
{
	MPI_Comm copy, reversed, world = MPI_COMM_WORLD;
	MPI_Request requests[4];
	MPI_Status statuses[4];
	MPI_Message message;
	MPI_Win window;
	char name[32];

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(world, &rank);
	sprintf(name, "sent.%d", rank);
	ledger = fopen(name, "w");
	int peer = 1 - rank, has_come = 0;

	MPI_Comm_dup(world, &copy);
	MPI_Comm_split(world, 0, -rank, &reversed);
	MPI_Send(out, next("world", 1), MPI_CHAR, peer, 1, world);
	MPI_Recv(in, 4096, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, world, statuses);
	MPI_Sendrecv(out, next("reversed", 2), MPI_CHAR, rank, 2, in, 4096, MPI_CHAR, rank, 2, reversed, statuses);

	/* One tag on two communicators, received in the other order. */
	MPI_Isend(out, next("world", 3), MPI_CHAR, peer, 3, world, &requests[2]);
	MPI_Isend(out, next("copy", 3), MPI_CHAR, peer, 3, copy, &requests[3]);
	MPI_Irecv(in[0], 4096, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, copy, &requests[0]);
	MPI_Irecv(in[1], 4096, MPI_CHAR, peer, 3, world, &requests[1]);
	MPI_Waitall(4, requests, statuses);

	MPI_Send(out, next("world", 4), MPI_CHAR, peer, 4, world);
	MPI_Mprobe(peer, 4, world, &message, statuses);
	MPI_Mrecv(in, 4096, MPI_CHAR, &message, statuses);
	MPI_Send(out, next("world", 5), MPI_CHAR, peer, 5, world);
	MPI_Probe(peer, 5, world, statuses);
	while (!has_come)
		MPI_Improbe(peer, 5, world, &has_come, &message, statuses);
	MPI_Imrecv(in, 4096, MPI_CHAR, &message, requests);
	MPI_Wait(requests, statuses);

	MPI_Send_init(out, next("copy", 6), MPI_CHAR, peer, 6, copy, &requests[0]);
	MPI_Recv_init(in, 4096, MPI_CHAR, peer, 6, copy, &requests[1]);
	MPI_Startall(2, requests);
	MPI_Waitall(2, requests, statuses);

	/* The first of these is under way during a nap. */
	MPI_Send(out, next("world", 7), MPI_CHAR, peer, 7, world);
	MPI_Barrier(world);
	usleep(20000);
	MPI_Send(out, next("world", 7), MPI_CHAR, peer, 7, world);
	for (int turn = 0; turn < 2; turn++)
		MPI_Recv(in, 4096, MPI_CHAR, peer, 7, world, statuses);

	MPI_Win_allocate(4096, 1, MPI_INFO_NULL, world, &(char *){0}, &window);
	MPI_Win_fence(0, window);
	MPI_Put(out, 11, MPI_CHAR, peer, 0, 11, MPI_CHAR, window);
	MPI_Get(in, 22, MPI_CHAR, peer, 100, 22, MPI_CHAR, window);
	MPI_Win_fence(0, window);
	MPI_Win_free(&window);
	fclose(ledger);
	MPI_Finalize();
}
