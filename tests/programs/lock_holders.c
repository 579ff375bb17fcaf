/* One thread holds a critical section, and then a lock, while the other asks for it at another line. */
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#define OWN __attribute__((noinline))
/* One wait is enough, but the waiter may be preempted just before it asks. */
#define TURNS 10

static omp_lock_t lock;
static volatile int held, asking, passed;

static void hold(int turn)
{
	for (held = turn; asking != turn;)
		sched_yield();
	usleep(5000);
}

static void await_holder(int turn)
{
	while (held != turn)
		sched_yield();
	asking = turn;
}

static OWN void hold_in_critical(int turn)
{
#pragma omp critical /* the holder of the critical section */
	hold(turn);
}

static OWN void wait_in_critical(int turn)
{
	await_holder(turn);
#pragma omp critical
	passed = turn;
}

static OWN void hold_in_lock(int turn)
{
	omp_set_lock(&lock); /* the holder of the lock */
	hold(turn);
	omp_unset_lock(&lock);
}

static OWN void wait_in_lock(int turn)
{
	await_holder(turn);
	omp_set_lock(&lock);
	passed = turn;
	omp_unset_lock(&lock);
}

int main(void)
{
	omp_init_lock(&lock);
#pragma omp parallel num_threads(2)
	for (int turn = 1; turn <= 2 * TURNS; turn++) {
		if (omp_get_thread_num())
			(turn % 2 ? wait_in_critical : wait_in_lock)(turn);
		else
			(turn % 2 ? hold_in_critical : hold_in_lock)(turn);
#pragma omp barrier
	}
}
