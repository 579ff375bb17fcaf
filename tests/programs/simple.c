/* main calls outer, into which inner is inlined. With an argument it first waits for a line. */
#include "spin.h"

#ifndef SECONDS
#define SECONDS 0.15
#endif
#ifndef OUTER
#define OUTER outer
#endif

INLINE void inner(void)
{
	BURN(SECONDS); /* burning */
}

KEEP void OUTER(void)
{
	inner(); /* calls inner */
	NO_TAIL_CALL;
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	OUTER(); /* calls outer */
	NO_TAIL_CALL;
	return 0;
}
