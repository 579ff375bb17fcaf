/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The malloc family, passed on to whichever allocator the caller was bound to. Blocks are not
 * changed in any way. C++'s new and Fortran's allocate come through here too.
 */
#include "heap.h"

#include "../redirect/redirect.h"
#include "../unwind/x86_64.h"

#pragma GCC visibility push(default)
extern int __sanitizer_install_malloc_and_free_hooks(void (*)(void *, size_t), void (*)(void *))
	__attribute__((weak));
extern int __cxa_atexit(void (*)(void), void *, void *) __attribute__((weak));
#pragma GCC visibility pop

#define THIS_CALL {.caller = CALLER, .fp = CALLERS_FRAME_POINTER}

/* The stack pointer of the call that this thread is in. An allocator may call its own functions. */
static __thread u64 inside __attribute__((tls_model("initial-exec")));

/* Returns whether this is the thread's outermost call of the allocator. If it is, end() must follow. */
INLINE bool begin(u64 sp)
{
	if (UNLIKELY(inside > sp))
		return false;
	inside = sp;
	return true;
}

INLINE void end(struct heap_call *call, void *address, size_t size)
{
	call->address = address, call->size = size;
	if (address || call->freed)
		record_heap_call(call);
	inside = 0;
}

/* For the functions that take one or two numbers and return a block. */
#define ALLOCATOR(name, size)                                    \
	static FORWARDS void *name(size_t first, size_t second)  \
	{                                                        \
		void *(*real)(size_t, size_t) = take_target();   \
                                                                 \
		if (!begin(RETURN_ADDRESS_PLACE))                \
			return real(first, second);              \
		void *block = real(first, second);               \
                                                                 \
		end(&(struct heap_call)THIS_CALL, block, size);  \
		return block;                                    \
	}

ALLOCATOR(allocate, first)
ALLOCATOR(allocate_array, first * second)
ALLOCATOR(allocate_aligned, second)
ALLOCATOR(allocate_pages, (first + PAGE_BYTES - 1) & -PAGE_BYTES)

/* With no new block the old one stays, unless the size was 0. */
#define REALLOCATOR(name, size, is_empty)                                  \
	static FORWARDS void *name(void *old, size_t first, size_t second) \
	{                                                                  \
		void *(*real)(void *, size_t, size_t) = take_target();     \
                                                                           \
		if (!begin(RETURN_ADDRESS_PLACE))                          \
			return real(old, first, second);                   \
		struct heap_call call = THIS_CALL;                         \
		u64 word = old ? take_live_block(old) : 0;                  \
		void *block = real(old, first, second);                    \
                                                                           \
		if (block || (is_empty))                                   \
			call.freed = word;                                 \
		else if (word)                                             \
			put_block_back(old, word);                         \
		end(&call, block, size);                                   \
		return block;                                              \
	}

REALLOCATOR(reallocate, first, !first)
REALLOCATOR(reallocate_array, first * second, !first || !second)

static FORWARDS int allocate_into(void **block, size_t alignment, size_t size)
{
	int (*real)(void **, size_t, size_t) = take_target();

	if (!begin(RETURN_ADDRESS_PLACE))
		return real(block, alignment, size);
	int error = real(block, alignment, size);

	end(&(struct heap_call)THIS_CALL, error ? NULL : *block, size);
	return error;
}

/* Call this before the real free, after which the allocator may give the address to another thread. */
INLINE void record_free(struct heap_call *call, void *block)
{
	/* The loader frees its record of a library just after it has unmapped it. */
	if (&_r_debug && UNLIKELY(_r_debug.r_state == RT_DELETE))
		forget_rules();
	call->to_free = block;
	record_heap_call(call);
}

/* C23's forms of free also take the block's size and alignment. */
static FORWARDS void release(void *block, size_t second, size_t third)
{
	void (*real)(void *, size_t, size_t) = take_target();

	if (!block || !begin(RETURN_ADDRESS_PLACE))
		return real(block, second, third);
	__builtin_prefetch((u64 *)block - 1); /* the allocator's header */
	record_free(&(struct heap_call)THIS_CALL, block);
	real(block, second, third);
	inside = 0;
}

/* glibc has each under a second name, by which other allocators and tools reach it. */
static const void *wrapper_for(const char *name)
{
	static const struct named_wrapper wrappers[] = {
		{"malloc", allocate},
		{"valloc", allocate},
		{"calloc", allocate_array},
		{"aligned_alloc", allocate_aligned},
		{"memalign", allocate_aligned},
		{"pvalloc", allocate_pages},
		{"posix_memalign", allocate_into},
		{"realloc", reallocate},
		{"reallocarray", reallocate_array},
		{"free", release},
		{"cfree", release},
		{"free_sized", release},
		{"free_aligned_sized", release},
	};

	return wrapper_among(wrappers, COUNT_OF(wrappers), after_prefix(name, "__libc_") ?: name);
}

static const struct family heap_family = {.wrapper_for = wrapper_for};

/*
 * A sanitizer's allocator is left alone, because LeakSanitizer judges a block by who called malloc.
 * So is an allocator in the executable: the executable's own calls pass through no slot, and with
 * half of the calls unseen, blocks would look like leaks.
 */
const struct family *allocator_family(void)
{
	if (!is_requested(TS_HEAP) || __sanitizer_install_malloc_and_free_hooks || symbol_in(first_object(), "malloc"))
		return NULL;
	return &heap_family;
}

/* Since glibc 2.32 the loader keeps its allocator in variables, with which it makes threads' storage. */
void redirect_loaders_allocator(void)
{
	static const char names[][8] = {"malloc", "calloc", "realloc", "free"};
	const struct family *const only_heap[] = {&heap_family, NULL};

	if (!allocator_family() || !&_r_debug)
		return;
	const struct link_map *loader = object_at(_r_debug.r_ldbase);
	struct segments all = segments_of(loader);

	for (size_t index = 0; index < COUNT_OF(names); index++)
		intercepted(only_heap, names[index], address_in(next_definer(first_object(), names[index]), names[index]));
	for (const Elf64_Phdr *segment = all.first; segment < all.end; segment++)
		if (segment->p_type == PT_GNU_RELRO)
			redirect_pointers(loader, segment->p_vaddr, segment->p_memsz);
}

static void on_sanitized_malloc(void *block, size_t size)
{
	if (begin(RETURN_ADDRESS_PLACE))
		end(&(struct heap_call)THIS_CALL, block, size);
}

static void on_sanitized_free(void *block)
{
	if (!block || !begin(RETURN_ADDRESS_PLACE))
		return;
	record_free(&(struct heap_call)THIS_CALL, block);
	inside = 0;
}

void hook_sanitizer(void)
{
	if (!is_requested(TS_HEAP) || !__sanitizer_install_malloc_and_free_hooks)
		return;
	__sanitizer_install_malloc_and_free_hooks(on_sanitized_malloc, on_sanitized_free);
	/* A sanitizer that finds leaks ends the process before our destructor runs. */
	if (__cxa_atexit)
		__cxa_atexit(note_exit, NULL, NULL);
}
