/* The kinds of message that MPI 4 added, on two ranks. */
#include <mpi.h>

#include "ledger.h"

#define WORLD MPI_COMM_WORLD
#define ARRIVED(bytes) (RECEIVED(bytes), EVENT(bytes, "Message size received in wait"))

int main(int argc, char **argv)
{
	int rank, out[64] = {0}, in[64];
	MPI_Request request;
	MPI_Status status;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	open_ledger(rank, argc, argv);
	int other = !rank;

	CALL(MPI_Isendrecv, out, 7, MPI_INT, other, 1, in, 7, MPI_INT, other, 1, WORLD, &request), SENT(other, 28);
	CALL(MPI_Wait, &request, &status), ARRIVED(28);
	CALL(MPI_Isendrecv_replace, in, 9, MPI_INT, other, 2, other, 2, WORLD, &request), SENT(other, 36);
	CALL(MPI_Wait, &request, MPI_STATUS_IGNORE), ARRIVED(36);

	if (rank)
		CALL(MPI_Psend_init, out, 3, 5, MPI_INT, other, 3, WORLD, MPI_INFO_NULL, &request);
	else
		CALL(MPI_Precv_init, in, 3, 5, MPI_INT, other, 3, WORLD, MPI_INFO_NULL, &request);
	for (int round = 0; round < 2; round++) {
		CALL(MPI_Start, &request);
		rank ? (CALL(MPI_Pready_range, 0, 2, request), SENT(other, 60)) : ARRIVED(60);
		CALL(MPI_Wait, &request, &status);
	}
	CALL(MPI_Request_free, &request);

	CALL(MPI_Allreduce_init, out, in, 11, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
	for (int round = 0; round < 2; round++) {
		CALL(MPI_Start, &request), COLLECTIVE("all-reduce", 44);
		CALL(MPI_Wait, &request, &status);
	}
	CALL(MPI_Request_free, &request);

	MPI_Count rising[] = {1, 2}, own[] = {rank + 1, rank + 1};
	MPI_Aint places[] = {0, 8};

	CALL(MPI_Alltoallv_c, out, rising, places, MPI_INT, in, own, places, MPI_INT, WORLD), COLLECTIVE("all-to-all", 12);
	/* With one rank, nothing is moved. */
	CALL(MPI_Bcast_c, in, 5LL << 30, MPI_BYTE, 0, MPI_COMM_SELF), COLLECTIVE("broadcast", 5LL << 30);
	return CALL(MPI_Finalize);
}
