/* Functions that scripts call through ctypes, and so without the GIL. */
#include <stdlib.h>

void store(volatile int *place)
{
	*place = 1; /* faults */
}

void allocate_forever(volatile int *has_begun)
{
	for (;; *has_begun = 1) {
		void *volatile block = malloc(64); /* allocates */

		free(block);
	}
}
