// What a wrapper must survive, and a rank that keeps the other waiting. On two ranks.
#define OMPI_SKIP_MPICXX 1
#include <mpi.h>
#include <unistd.h>

#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

static int rank, own_barriers;

// The program has a tool of its own.
extern "C" int MPI_Barrier(MPI_Comm comm)
{
    own_barriers++;
    return PMPI_Barrier(comm);
}

static void exchange(int tag)
{
    int out[8] = {}, in[8];

    for (int round = 0; round < 50; round++) {
        MPI_Request requests[2];

        MPI_Irecv(in, 8, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, tag, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

static void throw_code(MPI_Comm *, int *code, ...)
{
    throw *code;
}

static __attribute__((noinline)) void from_deeper()
{
    volatile char room[2000] = {};
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    room[0] = room[1];
}

int main(int argc, char **argv)
{
    int provided, word = 0, caught = 0;
    MPI_Errhandler thrower;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::vector<std::thread> threads;
    for (int tag = 1; tag <= 3; tag++)
        threads.emplace_back(exchange, tag);
    for (auto &thread : threads)
        thread.join();

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (MPI_Send(&word, 1, MPI_DATATYPE_NULL, 1 - rank, 0, MPI_COMM_WORLD) == MPI_SUCCESS)
        abort();
    MPI_Comm_create_errhandler(throw_code, &thrower);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, thrower);
    try {
        MPI_Ssend(&word, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
    } catch (int) {
        caught++;
    }
    from_deeper();

    MPI_Barrier(MPI_COMM_WORLD);
    feenableexcept(FE_ALL_EXCEPT);
    if (rank == 1)
        usleep(400000), MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD), usleep(400000);
    else
        MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    fedisableexcept(FE_ALL_EXCEPT);
    MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    return caught != 1 || own_barriers != 1;
}
