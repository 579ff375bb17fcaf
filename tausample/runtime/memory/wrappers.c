/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The malloc family, passed on to whichever allocator the program would have had. Blocks are not
 * changed in any way. C++'s new and Fortran's allocate come through here too.
 */
#include "x86_64.h"

#pragma GCC visibility push(default)
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>

#pragma weak _r_debug /* musl has none */
#pragma weak tausample_take_block
#pragma weak tausample_put_block_back
#pragma weak tausample_record_heap_call
#pragma weak tausample_note_exit
extern int __sanitizer_install_malloc_and_free_hooks(void (*)(void *, size_t), void (*)(void *))
	__attribute__((weak));
#pragma GCC visibility pop

#define WRAPPER __attribute__((visibility("default"))) FORWARDS
#define THIS_CALL {.caller = CALLER, .fp = CALLERS_FRAME_POINTER, .walk = walk_stack}
#define FIND(name) (next.name = dlsym(RTLD_NEXT, #name) ?: (void *)next.name)

static void *no_memory(void)
{
	return NULL;
}

/* Older C libraries allocate inside dlsym, and manage if that fails. */
static struct {
	typeof(&calloc) calloc;
	typeof(&malloc) malloc;
	typeof(&realloc) realloc;
	typeof(&free) free;
	typeof(&reallocarray) reallocarray;
	typeof(&posix_memalign) posix_memalign;
	typeof(&aligned_alloc) aligned_alloc;
	typeof(&memalign) memalign;
	typeof(&valloc) valloc, pvalloc;
} next = {.calloc = (void *)no_memory, .malloc = (void *)no_memory, .realloc = (void *)no_memory,
	  .free = (void *)no_memory, .pvalloc = (void *)no_memory};
static enum { UNBOUND, RECORDING, ONLY_FORWARDING } mode;
/* The stack pointer of the call that this thread is in. An allocator may call its own functions. */
static THREAD_LOCAL u64 inside;

static RARE void bind_allocator(void)
{
	FIND(calloc), FIND(malloc), FIND(realloc), FIND(free), FIND(posix_memalign), FIND(aligned_alloc);
	FIND(memalign), FIND(valloc), FIND(reallocarray), FIND(pvalloc);
	dlerror();
	/* LeakSanitizer judges a block by who called malloc, so there the wrappers only jump. */
	STORE(mode, tausample_take_block && !__sanitizer_install_malloc_and_free_hooks ? RECORDING : ONLY_FORWARDING);
}

/* If true, end() must follow. */
INLINE bool begin(u64 sp)
{
	if (UNLIKELY(inside > sp))
		return false;
	inside = sp;
	if (UNLIKELY(LOAD(mode) != RECORDING)) {
		if (mode == UNBOUND)
			bind_allocator();
		if (mode != RECORDING)
			inside = 0;
	}
	return inside;
}

static void end(struct heap_call call, void *address, size_t size)
{
	call.address = address, call.size = size;
	if (address || call.freed)
		tausample_record_heap_call(&call);
	inside = 0;
}

#define ALLOCATE(size, allocation)                        \
	do {                                              \
		if (!begin(RETURN_ADDRESS_PLACE))         \
			return allocation;                \
		void *block = allocation;                 \
                                                          \
		end((struct heap_call)THIS_CALL, block, size); \
		return block;                             \
	} while (0)

/* With no new block the old one stays, unless the size was 0. */
#define REALLOCATE(old, size, is_empty, allocation)                   \
	do {                                                          \
		if (!begin(RETURN_ADDRESS_PLACE))                     \
			return allocation;                            \
		struct heap_call call = THIS_CALL;                    \
		u64 word = old ? tausample_take_block(old) : 0;       \
		void *block = allocation;                             \
                                                                      \
		if (block || (is_empty))                              \
			call.freed = word;                            \
		else if (word)                                        \
			tausample_put_block_back(old, word);          \
		end(call, block, size);                               \
		return block;                                         \
	} while (0)

WRAPPER void *malloc(size_t size)
{
	ALLOCATE(size, next.malloc(size));
}

WRAPPER void *calloc(size_t count, size_t size)
{
	ALLOCATE(count * size, next.calloc(count, size));
}

WRAPPER void *aligned_alloc(size_t alignment, size_t size)
{
	ALLOCATE(size, next.aligned_alloc(alignment, size));
}

WRAPPER void *memalign(size_t alignment, size_t size)
{
	ALLOCATE(size, next.memalign(alignment, size));
}

WRAPPER void *valloc(size_t size)
{
	ALLOCATE(size, next.valloc(size));
}

WRAPPER void *pvalloc(size_t size)
{
	ALLOCATE((size + PAGE_BYTES - 1) & -PAGE_BYTES, next.pvalloc(size));
}

WRAPPER void *realloc(void *old, size_t size)
{
	REALLOCATE(old, size, !size, next.realloc(old, size));
}

WRAPPER void *reallocarray(void *old, size_t count, size_t size)
{
	REALLOCATE(old, count * size, !count || !size, next.reallocarray(old, count, size));
}

WRAPPER int posix_memalign(void **block, size_t alignment, size_t size)
{
	if (!begin(RETURN_ADDRESS_PLACE))
		return next.posix_memalign(block, alignment, size);
	int error = next.posix_memalign(block, alignment, size);

	end((struct heap_call)THIS_CALL, error ? NULL : *block, size);
	return error;
}

/* Before the allocator can give the address to another thread. */
static void record_free(struct heap_call call, void *block)
{
	/* The loader frees its record of a library just after it has unmapped it. */
	if (&_r_debug && UNLIKELY(_r_debug.r_state == RT_DELETE))
		forget_rules();
	call.to_free = block;
	tausample_record_heap_call(&call);
}

WRAPPER void free(void *block)
{
	if (!block)
		return;
	if (!begin(RETURN_ADDRESS_PLACE))
		return next.free(block);
	__builtin_prefetch((u64 *)block - 1); /* the allocator's header */
	record_free((struct heap_call)THIS_CALL, block);
	next.free(block);
	inside = 0;
}

static void on_sanitized_malloc(void *block, size_t size)
{
	if (inside > RETURN_ADDRESS_PLACE)
		return;
	inside = RETURN_ADDRESS_PLACE;
	end((struct heap_call)THIS_CALL, block, size);
}

static void on_sanitized_free(void *block)
{
	if (!block || inside > RETURN_ADDRESS_PLACE)
		return;
	inside = RETURN_ADDRESS_PLACE;
	record_free((struct heap_call)THIS_CALL, block);
	inside = 0;
}

__attribute__((constructor)) static void hook_sanitizer(void)
{
	if (tausample_take_block && __sanitizer_install_malloc_and_free_hooks)
		__sanitizer_install_malloc_and_free_hooks(on_sanitized_malloc, on_sanitized_free);
}

/* Later destructors may still free, so the collector waits for the end before it counts leaks. */
__attribute__((destructor)) static void note_exit(void)
{
	if (tausample_note_exit)
		tausample_note_exit();
}
