/* SPDX-License-Identifier: BSD-3-Clause */
/* Which functions are MPI's and OpenSHMEM's, and whether their arguments can be read. */
#include "redirect.h"

#include "../wrappers/forwarding.h"

static const struct wrapper *find_wrapper(const char *name)
{
	for (u32 low = 0, high = wrapped_symbol_count; low < high;) {
		u32 middle = (low + high) / 2;
		int order = compare_texts(name, wrapper_names + wrapped_symbols[middle].name);

		if (!order)
			return &wrappers[wrapped_symbols[middle].wrapper];
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return NULL;
}

static const void *mpi_wrapper_for(const char *name)
{
	bool is_possible = after_prefix(name, "MPI_") || after_prefix(name, "PMPI_") || after_prefix(name, "mpi_");

	return is_possible ? find_wrapper(name) : NULL;
}

/* With another tool's wrappers or with serial stubs, handles are not known to be the library's. */
static void *mpi_entry_for(const struct redirect *redirect, const struct link_map *definer)
{
	u8 action = ((const struct wrapper *)redirect->wrapper)->shape.action;

	/* Another installation's runtime may define the name, and only passes the call on. */
	if (is_part_of_runtime(definer))
		definer = next_definer(definer->l_next, redirect->name) ?: definer;
	return action == TS_DO_CONTROL || (action && adopt_mpi(definer)) ? forward_and_read : forward_call;
}

static bool is_mpi_tool(const struct link_map *definer)
{
	return !symbol_in(definer, "PMPI_Init") && imports(definer, "PMPI_") && !symbol_in(definer, "pmpi_init_") &&
	       !symbol_in(definer, "pmpi_init_f08_");
}

const struct family mpi_family = {
	.wrapper_for = mpi_wrapper_for,
	.entry_for = mpi_entry_for,
	.hands_on = is_mpi_tool,
	.entry_in_doubt = forward_call,
};

static const void *shmem_wrapper_for(const char *name)
{
	return after_prefix(name, "sh") || after_prefix(name, "start_pes") ? find_wrapper(name) : NULL;
}

/* Names such as shmem_init and shfree are not reserved, and other libraries have them too. */
static bool is_shmem(const struct link_map *definer, const char *name)
{
	return symbol_in(definer, "shmem_barrier_all") || imports(definer, "pshmem_");
}

static void *shmem_entry_for(const struct redirect *redirect, const struct link_map *definer)
{
	return ((const struct wrapper *)redirect->wrapper)->shape.action ? forward_and_read : forward_call;
}

const struct family shmem_family = {.wrapper_for = shmem_wrapper_for, .accepts = is_shmem, .entry_for = shmem_entry_for};
