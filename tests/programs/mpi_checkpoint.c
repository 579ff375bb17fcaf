/* Writes two blocks of 4096 bytes with MPI-IO. */
#include <mpi.h>

int main(int argc, char **argv)
{
	static char block[4096];
	MPI_File file;

	MPI_Init(&argc, &argv);
	MPI_File_open(MPI_COMM_SELF, "state", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
	for (int turn = 0; turn < 2; turn++)
		MPI_File_write(file, block, sizeof(block), MPI_BYTE, MPI_STATUS_IGNORE);
	MPI_File_close(&file);
	return MPI_Finalize();
}
