/* On 8 threads, each kind of timer inside each other kind. Build with -finstrument-functions. */
#define _GNU_SOURCE
#include <TAU.h>
#include <pthread.h>

#define PLAIN __attribute__((noipa, no_instrument_function))
#define COMPILED __attribute__((noipa))
#define BURNER(name) \
	PLAIN void name(void) { for (long turn = 0; turn < 400000; turn++) __asm__ volatile("" : "+r"(turn)); }

BURNER(in_probed)
BURNER(in_compiled)
BURNER(in_manual)
BURNER(in_nothing)

PLAIN void nest(int depth);
PLAIN void probed(int depth) { in_probed(); nest(depth); in_probed(); __asm__ volatile(""); }
COMPILED void compiled(int depth) { in_compiled(); nest(depth); in_compiled(); }
PLAIN void manual(int depth) { TAU_START("manual"); in_manual(); nest(depth); in_manual(); TAU_STOP("manual"); }

PLAIN void nest(int depth)
{
	if (depth) {
		probed(depth - 1);
		compiled(depth - 1);
		manual(depth - 1);
	}
	__asm__ volatile("");
}

static PLAIN void *work(void *unused)
{
	for (int turn = 0; turn < 10; turn++) {
		nest(3);
		in_nothing();
	}
	return NULL;
}

PLAIN int main(void)
{
	pthread_t threads[8];

	for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}
