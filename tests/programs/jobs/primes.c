/* Counts the primes below 20,000 with OpenMP's loops and tasks, and with -DWITH_MPI on all ranks. */
#include <omp.h>
#include <stdio.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static int is_prime(int number)
{
    for (int divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return 0;
    return 1;
}

int main(int argc, char **argv)
{
    int rank = 0, ranks = 1, primes = 0, threads = 0, tasks = 0;
#ifdef WITH_MPI
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
#endif
#pragma omp parallel num_threads(3)
    {
#pragma omp for schedule(dynamic, 100) reduction(+ : primes)
        for (int number = 2 + rank; number < 20000; number += ranks)
            primes += is_prime(number);
#pragma omp critical
        threads++;
#pragma omp single
        for (int i = 0; i < 10; i++) {
#pragma omp task
#pragma omp atomic
            tasks++;
        }
    }
#ifdef WITH_MPI
    MPI_Allreduce(MPI_IN_PLACE, &primes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
#endif
    if (rank == 0)
        printf("%d primes, %d ranks, %d threads, %d tasks\n", primes, ranks, threads, tasks);
    return 0;
}
