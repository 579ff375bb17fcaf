/* Calls into libraries with unusual frames: libmvec, OpenBLAS or, by its path, LLVM. */
#include "spin.h"
#include <dlfcn.h>

typedef double Pair __attribute__((vector_size(16)));
enum { SIZE = 400 };
static double a[SIZE * SIZE], b[SIZE * SIZE], c[SIZE * SIZE];

#define FIND(library, name) dlsym(dlopen(library, RTLD_NOW), name)

KEEP void vector_math(void)
{
	Pair (*sine)(Pair) = FIND("libmvec.so.1", "_ZGVbN2v_sin");

	/* Huge arguments take the slow path, which calls libm from a realigned frame. */
	REPEAT_FOR(0.4)
		for (int i = 0; i < 10000; i++)
			a[i] = sine((Pair){i, 1e300})[0];
}

KEEP void blas(void)
{
	void (*dgemm)() = FIND("libopenblas.so.0", "dgemm_");
	int size = SIZE;
	double one = 1;

	REPEAT_FOR(3)
		dgemm("N", "N", &size, &size, &size, &one, a, &size, b, &size, &one, c, &size);
}

KEEP void compiler(const char *path)
{
	void *(*create)(void) = FIND(path, "LLVMContextCreate");
	void (*dispose)(void *) = FIND(path, "LLVMContextDispose");

	REPEAT_FOR(1.5)
		for (int i = 0; i < 100; i++)
			dispose(create());
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "libmvec")) vector_math();
	else if (!strcmp(argv[1], "blas")) blas();
	else compiler(argv[1]);
	NO_TAIL_CALL;
	return 0;
}
