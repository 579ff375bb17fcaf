/* OpenSHMEM's kinds of call, on three PEs. */
#include <shmem.h>

#include "ledger.h"

#define HEAP(change, bytes) EVENT(bytes, "Symmetric Heap " change)

static long sync_words[SHMEM_SYNC_SIZE], counter;
static double real, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 8], sums[5];
static long double wide;

int main(int argc, char **argv)
{
	for (int index = 0; index < SHMEM_SYNC_SIZE; index++)
		sync_words[index] = SHMEM_SYNC_VALUE;
	shmem_init();
	int me = shmem_my_pe(), next = (me + 1) % 3, last = (me + 2) % 3, local[64] = {0};

	open_ledger(me, argc, argv);
	int *block = (HEAP("Allocate", 4000), CALL(shmem_malloc, 4000));
	double *zeros = (HEAP("Allocate", 80), CALL(shmem_calloc, 10, 8));

	for (int round = 1; round <= 3; round++)
		CALL(shmem_int_put, block, local, round, next), SENT(next, 4 * round);
	CALL(shmem_putmem_nbi, block + 10, local, 33, next), SENT(next, 33);
	CALL(shmem_ctx_put64, SHMEM_CTX_DEFAULT, block + 20, local, 2, last), SENT(last, 16);
	CALL(shmem_int_iput, block + 30, local, 2, 1, 5, last), SENT(last, 20);
	CALL(shmem_int_p, block + 50, 7, next), SENT(next, 4);
	CALL(shmem_double_p, &real, me + 0.5, next), SENT(next, 8);
	CALL(shmem_longdouble_p, &wide, me + 0.25L, last), SENT(last, 16);
	CALL(shmem_long_atomic_add, &counter, 2, 0), SENT(0, 8);
	CALL(shmem_long_atomic_fetch_inc, &counter, 0), SENT(0, 8);
	CALL(shmem_long_atomic_compare_swap, &counter, -1, 0, next), SENT(next, 8);
	CALL(shmem_quiet);
	CALL(shmem_barrier_all);
	CHECK(real == last + 0.5 && wide == next + 0.25L);
	CHECK(CALL(shmem_double_g, &real, next) == me + 0.5), FETCHED(next, 8);
	CHECK(CALL(shmem_longdouble_g, &wide, last) == me + 0.25L), FETCHED(last, 16);
	CHECK(CALL(shmem_long_atomic_fetch, &counter, 0) == 9), FETCHED(0, 8);
	CALL(shmem_getmem, local, block, 21, last), FETCHED(last, 21);
	CALL(shmem_broadcast32, block + 100, block, 6, 0, 0, 0, 3, sync_words), COLLECTIVE("broadcast", 24);
	CALL(shmem_barrier_all);
	CALL(shmem_double_sum_to_all, sums, zeros, 5, 0, 0, 3, work, sync_words), COLLECTIVE("all-reduce", 40);
	CALL(shmem_barrier_all);
	CALL(shmem_fcollect64, block + 200, block, 2, 0, 0, 3, sync_words), COLLECTIVE("all-gather", 16);
	block = CALL(shmem_realloc, block, 6000), HEAP("Free", 4000), HEAP("Allocate", 6000);
	CALL(shmem_free, block), HEAP("Free", 6000);
	CALL(shmem_finalize);
}
