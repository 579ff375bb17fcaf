/* Functions to choose among, from two source files. */
#include "spin.h"

extern "C" void from_other_file(void);
volatile int sink;

namespace mesh {
struct Cell { int size; };
KEEP void refine(const Cell &, int *) { sink = 1; }
KEEP void refine(double) { sink = 2; }
}

extern "C" {
KEEP void solve_fast(void) { sink = 3; }
KEEP void solve_slow(int depth) { solve_fast(); NO_TAIL_CALL; }
KEEP void nests(void) { BURN(0.2); }
KEEP void unlisted_nests(void) { BURN(0.2); }
KEEP void tiny(void) { sink = 4; }
KEEP void coarse(void) { for (int i = 0; i < 200; i++) tiny(); NO_TAIL_CALL; }
}
INLINE void only_inlined(void) { sink = sink + 5; }

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "hot")) {
		for (int turn = 0; turn < atoi(argv[2]); turn++) {
			coarse();
			usleep(200);
		}
		return 0;
	}
	mesh::refine(mesh::Cell{1}, nullptr);
	mesh::refine(0.5);
	solve_slow(1);
	from_other_file();
	only_inlined();
	if (argc > 1) nests(), unlisted_nests();
}
