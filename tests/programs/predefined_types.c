/* Sends one element of each of TYPES to itself. The ledger has the sizes that the library gives. */
#include <mpi.h>

#include "ledger.h"

int main(int argc, char **argv)
{
	MPI_Datatype types[] = {TYPES};
	char out[64] = {0}, in[64];
	MPI_Status status;
	int size;

	MPI_Init(&argc, &argv);
	open_ledger(0, argc, argv);
	for (unsigned index = 0; index < sizeof(types) / sizeof(*types); index++) {
		MPI_Type_size(types[index], &size);
		MPI_Sendrecv(out, 1, types[index], 0, 0, in, 1, types[index], 0, 0, MPI_COMM_WORLD, &status);
		SENT(0, size), RECEIVED(size);
	}
	return MPI_Finalize();
}
