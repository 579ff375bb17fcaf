/* An allocator that never frees, and whose functions call each other. */
#include <string.h>

static _Alignas(16) char pool[1 << 26];
static size_t used;

static void *take(size_t size)
{
	return size < sizeof(pool) / 4 ? pool + __sync_fetch_and_add(&used, (size + 31) & -16) : NULL;
}

void *malloc(size_t size)
{
	return take(size);
}

void *calloc(size_t count, size_t size)
{
	return malloc(count * size);
}

void *realloc(void *old, size_t size)
{
	void *block = malloc(size);

	return old && block ? memmove(block, old, size) : block;
}

void free(void *block)
{
}

void *_Znwm(size_t size)
{
	return take(size);
}
