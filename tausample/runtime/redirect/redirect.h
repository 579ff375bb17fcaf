/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Interception without exports. The loader binds every symbol as it would without us. A slot that
 * then holds a function which we time is pointed at a stub, and the stub leads to a wrapper.
 */
#pragma once

#include "../core/loaded.h"

#define MOST_REDIRECTS 32768

/* The collector leaves such a function's frame out of stacks; all else of ours is overhead. */
#define FORWARDS __attribute__((section("tausample_forwards"), noinline))

struct family;

/* What one stub stands for. The stubs and entries in x86_64.c know the first three fields. */
struct redirect {
	void *entry; /* where the stub jumps, with this record at hand */
	union {
		struct {
			void *target; /* the real function, or a stub that has the loader bind it */
			const void *wrapper;
		};
		/* For that second kind of stub: what the object's PLT would pass to the loader. */
		struct {
			u64 relocation_index;
			const void *plt_table;
		};
	};
	const void *key; /* the first target; for a slot that was not bound yet, that slot */
	const struct family *family;
	const char *name; /* the symbol, in the strings of an object that outlives its calls */
};

/* Functions that are intercepted alike, such as MPI's. Only the first member is required. */
struct family {
	/* Returns the wrapper for a function's name, or null if the name is not of this family. */
	const void *(*wrapper_for)(const char *name);
	/* Whether a definition is what the name suggests. Others are left alone. */
	bool (*accepts)(const struct link_map *definer, const char *name);
	/*
	 * Chooses a stub's entry at its first call, for an accepted definition. The default is
	 * call_wrapper.
	 */
	void *(*entry_for)(const struct redirect *redirect, const struct link_map *definer);
	/* Chooses the entry at every call, in place of `accepts` and `entry_for`. */
	void *(*entry_for_call)(const u64 *arguments, const void *caller);
	/* Whether a definition only hands its calls on to the next, and so does not affect the choice. */
	bool (*hands_on)(const struct link_map *definer);
	/*
	 * The entry for a first call that may reach definitions of different kinds. The default is
	 * pass_on.
	 */
	void *entry_in_doubt;
	/*
	 * Whether entries are chosen as slots are redirected. The choice takes the loader's lock, which
	 * a first call in a signal handler or a forked child might wait on for ever.
	 */
	bool chooses_early;
};

/* A row of a family's table. */
struct named_wrapper {
	const char *name;
	const void *wrapper;
};

/* x86_64.c. Entries take a call as the program made it, and a struct redirect. */

extern char pass_on[];	    /* goes straight to the target */
extern char call_wrapper[]; /* goes to the wrapper, which must begin with take_target() */
extern char choose_entry[]; /* asks entry_for_this_call() */
extern char bind_lazily[];  /* has the loader bind a slot, and call the function */

/* Calls a function so that it finds its return address in the object of `caller`. */
void *call_as_from(const void *caller, void *function, void *first, const void *second, const void *third);
bool can_call_as_from(const void *caller);

/*
 * Passes the real function from a stub to its wrapper. It is a small ring, because a signal handler
 * may run between the two.
 */
extern __thread struct passed_targets {
	u64 count;
	void *ring[PASSED_TARGETS];
} passed_targets __attribute__((tls_model("initial-exec")));

/* Returns the real function that the program has called. A wrapper calls this first, and once. */
INLINE void *take_target(void)
{
	void *target = passed_targets.ring[passed_targets.count % PASSED_TARGETS];

	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	passed_targets.count--;
	return target;
}

/* stubs.c */

extern struct redirect redirects[MOST_REDIRECTS];

/*
 * Returns the record with the key and wrapper of `model`, which is made from `model` if it is new.
 * Returns null if no record is left.
 */
struct redirect *redirect_like(struct redirect model);
/* The stub that stands for a real function, if there is one. */
void *stub_for_target(const void *target);
void *stub_of(const struct redirect *redirect);
/* Returns the record of the stub at an address, or null if no stub is there. */
struct redirect *redirect_behind(const void *address);

/* first_calls.c */

/* The list of objects must be held. */
void *first_entry(const struct redirect *redirect);
void *entry_for_this_call(struct redirect *redirect, const u64 *arguments, const void *caller);

/* families.c */

#define MOST_FAMILIES (16 + MOST_FEATURES) /* with the null that ends a list */

/* The families in force, innermost wrapper first. Both functions end the list with a null. */
void list_families(const struct family **families);
void list_families_for(const struct link_map *object, const struct family **families);
/* Notes what a new object brings. True if that puts more families in force. */
bool takes_on_families(const struct link_map *object);
bool has_libraries_to_time(void);
const void *wrapper_among(const struct named_wrapper *table, size_t count, const char *name);

/* slots.c */

/* Changes words in an object, also where the loader has protected them. */
struct slot_writer {
	const struct link_map *object;
	u64 page;	/* the one that is known to be writable */
	int protection; /* what that page gets back; 0 if it was writable before */
	/*
	 * None of the object's code has run, and the process has nothing to time. Then the only system
	 * call is mprotect, which the loader has just made too.
	 */
	bool is_quiet;
};

/* False if the word cannot be written, or no longer holds `old`. */
bool replace_word(struct slot_writer *writer, void **word, void *old, void *new);
void finish_writing(struct slot_writer *writer);

/* imports.c */

/* What the program should call in place of a function. The list of objects must be held. */
void *intercepted(const struct family *const *families, const char *name, void *function);
/* Redirects the pointers in a range of an object, for those that the loader has set with no relocation. */
void redirect_pointers(const struct link_map *object, u64 offset, u64 size);
/* Redirects the objects that are new. No dlopen may be between mapping and relocating any. */
void redirect_new_objects(void);
/* The same at any moment, for objects that were loaded without a word to us. */
void catch_up_with_loader(void);

/* The families, each in the file of its subject. */

extern const struct family mpi_family, shmem_family, gomp_family, tau_family;
extern const struct family generated_family, lookup_family, address_family, opening_family, namespace_family;
extern const struct family mlockall_family, prctl_family, syscall_family;

/*
 * wrappers/generated.c. Registers an object's wrappers. Returns false unless `tausample wrap` made
 * the object.
 */
bool add_generated_wrappers(const struct link_map *object);
