/*
 * Ranks keep one another waiting in many ways. The ledger has a line for each call: the way, the
 * source line, a name for the meeting, whether the call needs the others, and its start and end.
 * Ranks sleep to be late, so that four of them need no more than two cores.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define STEPS 4
#define DELAY 40000 /* microseconds */
#define LARGE (1 << 20)

static FILE *ledger;
static int rank, size, step;
static double began;
static char large[LARGE];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

#define MEET(way, group, needs_others, call) \
	(began = now(), call,                \
	 fprintf(ledger, "%s %d %d/%d %d %.6f %.6f\n", way, __LINE__, group, step, needs_others, began, now()))
#define EACH_STEP for (MPI_Barrier(MPI_COMM_WORLD), step = 0; step < STEPS; step++)

static void be_late_if(int is_late)
{
	if (is_late)
		usleep(DELAY);
}

static void in_collectives(void)
{
	MPI_Comm world = MPI_COMM_WORLD, half;
	MPI_Request request;
	int word = 0, sum;

	EACH_STEP {
		be_late_if(rank == step % size);
		MEET("rotating", 0, 1, MPI_Allreduce(&word, &sum, 1, MPI_INT, MPI_SUM, world));
	}
	EACH_STEP { /* the same handle stands for other members each time */
		int colour = step % 2 ? rank % 2 : rank / 2, own;

		MEET("together", 0, 1, MPI_Barrier(world)); /* or ranks would wait in the split */
		MPI_Comm_split(world, colour, rank, &half);
		MPI_Comm_rank(half, &own);
		be_late_if(own == step / 2);
		MEET("halves", colour, 1, MPI_Barrier(half));
		MPI_Comm_free(&half);
	}
	EACH_STEP {
		be_late_if(rank == 0);
		if (rank == 0)
			MEET("two_lines", 0, 1, MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, world));
		else
			MEET("two_lines", 0, 1, MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, world));
	}
	EACH_STEP {
		be_late_if(rank == 0);
		MEET("late_root", 0, rank != 0, MPI_Bcast(&word, 1, MPI_INT, 0, world));
	}
	EACH_STEP {
		be_late_if(rank == 1);
		MPI_Iallreduce(&word, &sum, 1, MPI_INT, MPI_SUM, world, &request);
		MEET("non_blocking", 0, 1, MPI_Wait(&request, MPI_STATUS_IGNORE));
	}
	/* So many calls that few are logged, and one long wait among them. */
	MPI_Barrier(world);
	for (step = 0; step < 400; step++) {
		if (rank == 2 && step == 377)
			usleep(10 * DELAY);
		MEET("rare", 0, 1, MPI_Barrier(world));
	}
}

static void for_peers(void)
{
	MPI_Comm world = MPI_COMM_WORLD;
	MPI_Status *none = MPI_STATUS_IGNORE;
	MPI_Request both[2];
	int peer = rank ^ 1, pair = rank / 2, word = 0, other;

	EACH_STEP { /* the receiver waits every time, so its shortest call is no guide */
		be_late_if(rank % 2);
		if (rank % 2)
			MEET("receive", pair, 0, MPI_Send(&word, 1, MPI_INT, peer, 0, world));
		else
			MEET("receive", pair, 1, MPI_Recv(&word, 1, MPI_INT, peer, 0, world, none));
	}
	EACH_STEP {
		be_late_if(rank % 2);
		if (rank % 2)
			MEET("large", pair, 0, MPI_Send(large, LARGE, MPI_CHAR, peer, 0, world));
		else
			MEET("large", pair, 1, MPI_Recv(large, LARGE, MPI_CHAR, peer, 0, world, none));
	}
	EACH_STEP {
		be_late_if(rank % 2 == step % 2);
		MEET("exchange", pair, 1, MPI_Sendrecv(&word, 1, MPI_INT, peer, 0, &other, 1, MPI_INT, peer, 0, world, none));
	}
	EACH_STEP {
		be_late_if(rank % 2);
		MPI_Irecv(&other, 1, MPI_INT, peer, 0, world, both);
		MPI_Isend(&word, 1, MPI_INT, peer, 0, world, both + 1);
		MEET("wait_all", pair, 1, MPI_Waitall(2, both, MPI_STATUSES_IGNORE));
	}
}

/* With an argument it makes only so many barriers, and keeps no ledger. */
int main(int argc, char **argv)
{
	char name[32];

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc > 1) {
		for (long left = atol(argv[1]); left; left--)
			MPI_Barrier(MPI_COMM_WORLD);
		return MPI_Finalize();
	}
	snprintf(name, sizeof(name), "ledger.%d", rank);
	ledger = fopen(name, "w");
	setvbuf(ledger, NULL, _IOFBF, 1 << 20);
	in_collectives();
	for_peers();
	fclose(ledger);
	return MPI_Finalize();
}
