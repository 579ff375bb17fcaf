/* Every kind of message, on four ranks. */
#include <mpi.h>

#include "ledger.h"

#define WORLD MPI_COMM_WORLD
#define MANY 40
#define ARRIVED(bytes) (RECEIVED(bytes), EVENT(bytes, "Message size received in wait"))

static int rank, next, last;
static double out[4096], in[4096];

static void blocking(MPI_Datatype strided)
{
	MPI_Status status;
	MPI_Message message;

	for (int turn = 0; turn < 2; turn++) {
		if (rank % 2 == turn) {
			CALL(MPI_Send, out, 10 + rank, MPI_DOUBLE, next, 1, WORLD), SENT(next, 8 * (10 + rank));
			CALL(MPI_Ssend, out, 2, strided, next, 2, WORLD), SENT(next, 2 * 48);
			CALL(MPI_Send, out, 0, MPI_INT, next, 3, WORLD), SENT(next, 0);
			CALL(MPI_Send, out, 5, MPI_SHORT, next, 4, WORLD), SENT(next, 10);
		} else {
			CALL(MPI_Recv, in, 4096, MPI_DOUBLE, MPI_ANY_SOURCE, 1, WORLD, &status), RECEIVED(8 * (10 + last));
			CHECK(status.MPI_SOURCE == last && in[3] == last + 3);
			CALL(MPI_Recv, in, 12, MPI_DOUBLE, last, 2, WORLD, &status), RECEIVED(96);
			CALL(MPI_Recv, in, 9, MPI_INT, last, 3, WORLD, &status), RECEIVED(0);
			CALL(MPI_Mprobe, last, 4, WORLD, &message, &status);
			CALL(MPI_Mrecv, in, 99, MPI_SHORT, &message, &status), RECEIVED(10);
		}
	}
	CALL(MPI_Send, out, 7, MPI_INT, MPI_PROC_NULL, 0, WORLD);
	CALL(MPI_Recv, in, 7, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
	CALL(MPI_Sendrecv, out, 3, MPI_DOUBLE_INT, last, 5, in, 99, MPI_DOUBLE_INT, next, 5, WORLD, &status);
	SENT(last, 36), RECEIVED(36);
	CALL(MPI_Sendrecv_replace, in, 6, MPI_CHAR, 0, 6, 0, 6, MPI_COMM_SELF, &status), SENT(rank, 6), RECEIVED(6);
}

static void not_blocking(void)
{
	MPI_Request requests[2 * MANY];
	MPI_Status statuses[2 * MANY];
	int indices[2 * MANY], done, count;

	for (int tag = 0; tag < MANY; tag++) {
		CALL(MPI_Irecv, in + 64 * tag, 64, MPI_DOUBLE, MPI_ANY_SOURCE, 100 + tag, WORLD, &requests[tag]), ARRIVED(8 * tag);
		CALL(MPI_Isend, out, tag, MPI_DOUBLE, next, 100 + tag, WORLD, &requests[MANY + tag]), SENT(next, 8 * tag);
	}
	CALL(MPI_Waitany, MANY, requests, &done, statuses);
	CALL(MPI_Waitsome, MANY / 2, requests, &count, indices, statuses);
	CALL(MPI_Testsome, 2 * MANY, requests, &count, indices, statuses);
	CALL(MPI_Waitall, 2 * MANY, requests, statuses);

	/* Nothing is sent before the barrier, so the first test must fail. */
	CALL(MPI_Irecv, in, 100, MPI_INT, last, 7, WORLD, requests), ARRIVED(44);
	CALL(MPI_Test, requests, &done, statuses), CHECK(!done);
	CALL(MPI_Barrier, WORLD);
	CALL(MPI_Rsend, out, 11, MPI_INT, next, 7, WORLD), SENT(next, 44);
	while (CALL(MPI_Testany, 1, requests, indices, &done, statuses), !done)
		usleep(1000);

	CALL(MPI_Irecv, in, 100, MPI_INT, last, 8, WORLD, requests);
	CALL(MPI_Cancel, requests);
	CALL(MPI_Wait, requests, statuses);

	CALL(MPI_Recv_init, in, 100, MPI_FLOAT, MPI_ANY_SOURCE, 9, WORLD, &requests[0]);
	CALL(MPI_Send_init, out, 13, MPI_FLOAT, last, 9, WORLD, &requests[1]);
	for (int round = 0; round < 3; round++) {
		if (round)
			CALL(MPI_Startall, 2, requests);
		for (int index = 0; !round && index < 2; index++)
			CALL(MPI_Start, &requests[index]);
		CALL(MPI_Waitall, 2, requests, statuses), SENT(last, 52), ARRIVED(52);
	}
	CALL(MPI_Waitall, 2, requests, statuses);
	for (int index = 0; index < 2; index++)
		CALL(MPI_Request_free, &requests[index]);
}

/* One receive is too small. The other is still under way when the wait fails. */
static void failing(void)
{
	MPI_Request requests[2];
	MPI_Status status;
	int index;

	CALL(MPI_Comm_set_errhandler, WORLD, MPI_ERRORS_RETURN);
	CALL(MPI_Irecv, in, 1, MPI_INT, last, 14, WORLD, &requests[0]);
	CALL(MPI_Irecv, in + 64, 50, MPI_INT, last, 15, WORLD, &requests[1]), ARRIVED(68);
	CALL(MPI_Send, out, 2, MPI_INT, next, 14, WORLD), SENT(next, 8);
	CHECK(CALL(MPI_Waitany, 2, requests, &index, &status) != MPI_SUCCESS);
	CALL(MPI_Comm_set_errhandler, WORLD, MPI_ERRORS_ARE_FATAL);
	/* This is likely to get the failed one's handle. */
	CALL(MPI_Ibarrier, WORLD, &requests[0]);
	CALL(MPI_Wait, &requests[0], &status);
	CALL(MPI_Send, out, 17, MPI_INT, next, 15, WORLD), SENT(next, 68);
	CALL(MPI_Wait, &requests[1], &status);
}

static void ignoring_statuses(int room)
{
	MPI_Request requests[2 * MANY];

	CALL(MPI_Sendrecv, out, 5, MPI_INT, next, 10, in, 5 * room, MPI_INT, last, 10, WORLD, MPI_STATUS_IGNORE);
	SENT(next, 20), RECEIVED(20);
	for (int count = 1; count <= MANY; count += MANY - 1) {
		for (int index = 0; index < count; index++) {
			CALL(MPI_Irecv, in + 64 * index, 3 * room, MPI_INT, last, 11, WORLD, &requests[index]), ARRIVED(12);
			CALL(MPI_Issend, out, 3, MPI_INT, next, 11, WORLD, &requests[count + index]), SENT(next, 12);
		}
		CALL(MPI_Waitall, 2 * count, requests, MPI_STATUSES_IGNORE);
	}
}

/* `members` are its peers' world ranks. */
static void greet(MPI_Comm comm, const int *members, int count, int bytes)
{
	MPI_Request requests[8];
	MPI_Status statuses[8];

	for (int peer = 0; peer < count; peer++) {
		CALL(MPI_Irecv, in + 64 * peer, 500, MPI_BYTE, peer, 0, comm, &requests[peer]), ARRIVED(bytes);
		CALL(MPI_Isend, out, bytes, MPI_BYTE, peer, 0, comm, &requests[count + peer]), SENT(members[peer], bytes);
	}
	CALL(MPI_Waitall, 2 * count, requests, statuses);
}

static void communicators(MPI_Comm backwards)
{
	int parity = rank % 2, extents[] = {2, 2}, periods[] = {0, 0};
	MPI_Comm comm, between, grid, copies[12];

	greet(backwards, (int[]){3, 2, 1, 0}, 4, 101);
	CALL(MPI_Comm_split, WORLD, parity, rank, &comm);
	greet(comm, (int[]){parity, parity + 2}, 2, 103);
	CALL(MPI_Intercomm_create, comm, 0, WORLD, !parity, 12, &between);
	greet(between, (int[]){!parity, !parity + 2}, 2, 107);
	CALL(MPI_Bcast, in, 19, MPI_BYTE, parity ? 0 : rank ? MPI_PROC_NULL : MPI_ROOT, between);
	if (rank != 2)
		COLLECTIVE("broadcast", 19);
	CALL(MPI_Gather, out, 23, MPI_BYTE, in, 23, MPI_BYTE, parity ? 0 : rank ? MPI_PROC_NULL : MPI_ROOT, between);
	if (parity)
		COLLECTIVE("gather", 23);
	CALL(MPI_Comm_free, &between);
	CALL(MPI_Comm_free, &comm);
	/* This one is likely to get the last one's handle. */
	CALL(MPI_Comm_split, WORLD, rank / 2, rank, &comm);
	greet(comm, (int[]){rank & 2, (rank & 2) + 1}, 2, 109);
	/* No stride gives this order. */
	CALL(MPI_Comm_split, WORLD, 0, (rank * 3 + 1) % 5, &grid);
	greet(grid, (int[]){3, 0, 2, 1}, 4, 111);
	/* MPICH keeps its first few apart from the rest. */
	for (int copy = 0; copy < 12; copy++)
		CALL(MPI_Comm_dup, comm, &copies[copy]);
	greet(copies[11], (int[]){rank & 2, (rank & 2) + 1}, 2, 113);
	CALL(MPI_Cart_create, backwards, 2, extents, periods, 0, &grid);
}

static void short_lived_types(void)
{
	MPI_Datatype types[12];
	MPI_Status status;

	for (int round = 1; round <= 2; round++) {
		for (int index = 0; index < 12; index++) {
			CALL(MPI_Type_contiguous, round * index + 1, MPI_INT, &types[index]);
			CALL(MPI_Type_commit, &types[index]);
		}
		CALL(MPI_Sendrecv, out, 1, types[11], next, 13, in, 2, types[11], last, 13, WORLD, &status);
		SENT(next, 44 * round + 4), RECEIVED(44 * round + 4);
		for (int index = 0; index < 12; index++)
			CALL(MPI_Type_free, &types[index]);
	}
}

static void collectives(MPI_Datatype strided)
{
	int rising[] = {1, 2, 3, 4}, own[] = {rank + 1, rank + 1, rank + 1, rank + 1}, places[] = {0, 32, 64, 96};
	MPI_Datatype shorts[] = {MPI_SHORT, MPI_SHORT, MPI_SHORT, MPI_SHORT};
	MPI_Request request;
	int is_root = rank == 1;

	CALL(MPI_Bcast, in, 3, strided, 1, WORLD), COLLECTIVE("broadcast", 144);
	CALL(MPI_Reduce, out, in, 5, MPI_DOUBLE, MPI_SUM, 1, WORLD), COLLECTIVE("reduce", 40);
	CALL(MPI_Allreduce, out, in, 2, MPI_DOUBLE, MPI_SUM, WORLD), COLLECTIVE("all-reduce", 16), CHECK(in[0] == 6);
	CALL(MPI_Iallreduce, MPI_IN_PLACE, in, 3, MPI_INT, MPI_MAX, WORLD, &request), COLLECTIVE("all-reduce", 12);
	CALL(MPI_Wait, &request, MPI_STATUS_IGNORE);
	CALL(MPI_Scan, out, in, 7, MPI_INT, MPI_MAX, WORLD), COLLECTIVE("scan", 28);
	CALL(MPI_Reduce_scatter, out, in, rising, MPI_INT, MPI_MAX, WORLD), COLLECTIVE("reduce-scatter", 4 * (rank + 1));
	/* What the standard says is ignored is invalid here. */
	CALL(MPI_Gather, is_root ? MPI_IN_PLACE : out, is_root ? -1 : 6, is_root ? MPI_DATATYPE_NULL : MPI_INT, in,
	     is_root ? 6 : -1, is_root ? MPI_INT : MPI_DATATYPE_NULL, 1, WORLD);
	COLLECTIVE("gather", 24);
	CALL(MPI_Gatherv, is_root ? MPI_IN_PLACE : out, rank + 1, MPI_INT, in, is_root ? rising : NULL, places, MPI_INT, 1, WORLD);
	COLLECTIVE("gatherv", 4 * (rank + 1));
	CALL(MPI_Scatter, out, 9, is_root ? MPI_INT : MPI_DATATYPE_NULL, in, 9, MPI_INT, 1, WORLD), COLLECTIVE("scatter", 36);
	CALL(MPI_Scatterv, out, rising, places, MPI_INT, in, rank + 1, MPI_INT, 1, WORLD), COLLECTIVE("scatterv", 4 * (rank + 1));
	CALL(MPI_Allgather, out, 2, MPI_SHORT, in, 2, MPI_SHORT, WORLD), COLLECTIVE("all-gather", 4);
	CALL(MPI_Alltoall, out, 3, MPI_INT, in, 3, MPI_INT, WORLD), COLLECTIVE("all-to-all", 48);
	CALL(MPI_Alltoallv, out, rising, places, MPI_INT, in, own, places, MPI_INT, WORLD), COLLECTIVE("all-to-all", 40);
	CALL(MPI_Alltoallw, out, rising, places, shorts, in, own, places, shorts, WORLD), COLLECTIVE("all-to-all", 20);
}

static void one_sided(MPI_Comm backwards)
{
	MPI_Win window;
	long *memory, one = 1, old;

	CALL(MPI_Win_allocate, 4096, 8, MPI_INFO_NULL, backwards, &memory, &window);
	CALL(MPI_Win_fence, 0, window);
	CALL(MPI_Put, out, 5, MPI_LONG, 3 - next, 0, 5, MPI_LONG, window), SENT(next, 40);
	CALL(MPI_Get, in, 7, MPI_LONG, 3 - last, 10, 7, MPI_LONG, window), FETCHED(last, 56);
	CALL(MPI_Accumulate, out, 2, MPI_LONG, 0, 20, 2, MPI_LONG, MPI_BOR, window), SENT(3, 16);
	CALL(MPI_Fetch_and_op, &one, &old, MPI_LONG, 3, 30, MPI_SUM, window), SENT(0, 8);
	CALL(MPI_Fetch_and_op, NULL, in + 10, MPI_INT, 3 - next, 40, MPI_NO_OP, window), FETCHED(next, 4);
	CALL(MPI_Get_accumulate, NULL, 0, MPI_LONG, in + 20, 3, MPI_LONG, 3 - last, 50, 3, MPI_LONG, MPI_NO_OP, window);
	FETCHED(last, 24);
	CALL(MPI_Win_fence, 0, window);
	CALL(MPI_Win_free, &window);
}

static void files(void)
{
	MPI_File file;
	MPI_Status status;

	CALL(MPI_File_open, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
	CALL(MPI_File_write_at_all, file, 800 * rank, out, 100, MPI_DOUBLE, &status), EVENT(800, "MPI-IO Bytes Written");
	CALL(MPI_File_sync, file);
	CALL(MPI_Barrier, WORLD);
	CALL(MPI_File_read_at_all, file, 0, in, 50, MPI_INT, &status), EVENT(200, "MPI-IO Bytes Read");
	CALL(MPI_File_read_at, file, 3000, in, 1000, MPI_BYTE, &status), EVENT(200, "MPI-IO Bytes Read");
	CALL(MPI_File_close, &file);
}

int main(int argc, char **argv)
{
	MPI_Datatype strided;
	MPI_Comm backwards;

	/* A profiler that attaches sees none of these made. */
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Type_vector(3, 2, 5, MPI_DOUBLE, &strided);
	MPI_Type_commit(&strided);
	MPI_Comm_split(WORLD, 0, -rank, &backwards);
	open_ledger(rank, argc, argv);
	next = (rank + 1) % 4, last = (rank + 3) % 4;
	for (int index = 0; index < 4096; index++)
		out[index] = rank + index;

	blocking(strided);
	not_blocking();
#ifdef OPEN_MPI
	if (argc == 1) /* its failing wait ends in a jump, where a uprobe loses it */
#endif
		failing();
	ignoring_statuses(getenv("SPARE_ROOM") ? 2 : 1);
	communicators(backwards);
	short_lived_types();
	collectives(strided);
	one_sided(backwards);
	files();
	CHECK(CALL(MPI_Wtime) >= 0);

	CALL(MPI_Pcontrol, 0);
	MPI_Sendrecv(out, 1, MPI_INT, next, 0, in, 1, MPI_INT, last, 0, WORLD, MPI_STATUS_IGNORE);
	usleep(200000);
	MPI_Pcontrol(1);
	return CALL(MPI_Finalize);
}
