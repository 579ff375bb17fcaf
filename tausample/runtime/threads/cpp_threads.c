/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds what a std::thread will run. libstdc++ starts them all in one routine, whose argument is a
 * std::thread::_State. Its virtual function _M_run is made for the type of the program's callable.
 */
#include "starts.h"

#define START_THREAD "_ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE"
/* The mangled name of a state's type, up to that of its callable. */
#define STATE_TYPE "NSt6thread11_State_implINS_8_InvokerISt5tupleIJ"
#define TYPE_INFO_SLOT (-1)
#define RUN_SLOT 2 /* after the two destructors */
#define MOST_STATE_WORDS 32
#define HIGHEST_ADDRESS (1ULL << 47)

/* The code of std::thread::_M_start_thread, once some object uses it. libstdc++ is never unloaded. */
static u64 starter, starter_size;
static bool is_under_valgrind;

static bool is_cpp_library(const struct link_map *object)
{
	const char *strings = dynamic_address(object, DT_STRTAB);

	return strings && is_same_text(strings + dynamic_value(object, DT_SONAME), "libstdc++.so.6");
}

/* Every C++ program has that library, and most start no thread with it. */
bool is_unused_cpp_library(const struct link_map *object)
{
	return !starter && is_cpp_library(object);
}

const struct link_map *take_on_cpp_threads(const struct link_map *first)
{
	if (starter || !is_requested(LOG_THREAD_STARTS))
		return NULL;
	while (first && !imports(first, START_THREAD))
		first = first->l_next;
	for (const struct link_map *object = first ? first_object() : NULL; object; object = object->l_next) {
		const Elf64_Sym *symbol = is_cpp_library(object) ? symbol_in(object, START_THREAD) : NULL;

		if (!symbol)
			continue;
		is_under_valgrind = next_definer(first_object(), "_vgnU_freeres") != NULL;
		starter_size = symbol->st_size;
		STORE(starter, object->l_addr + symbol->st_value);
		return object;
	}
	return NULL;
}

/* Returns the mangled types of a state's callable and arguments, or "" if they are not known. */
static const char *types_in(const u64 *virtual_table)
{
	const char *const *type_info = (const char *const *)virtual_table[TYPE_INFO_SLOT];

	if (!type_info) /* -fno-rtti */
		return "";
	/* A star marks a type that is local to its file. */
	return after_prefix(type_info[1] + (*type_info[1] == '*'), STATE_TYPE) ?: "";
}

/* The state has the arguments first and the callable last. Its size is not known, so this stays in its page. */
static READS_FRAMES void find_callables(const u64 *state, bool is_member, struct thread_body *body)
{
	const u64 *page_end = (const u64 *)(((u64)state | (PAGE_BYTES - 1)) + 1);
	u32 count = 0;

	for (const u64 *word = state + 1; word < page_end && word < state + MOST_STATE_WORDS; word++) {
		/* A pointer to a virtual function is 1 + its offset in the table. */
		if (count == MOST_CALLABLES || (is_member && *word < PAGE_BYTES && *word % sizeof(*word) == 1))
			return;
		if (*word >= PAGE_BYTES && *word < HIGHEST_ADDRESS)
			body->callables[count++] = *word;
	}
}

void describe_cpp_thread(const void *caller, const void *argument, struct thread_body *body)
{
	u64 start = LOAD(starter);

	if (!start || (u64)caller - start >= starter_size)
		return;
	const u64 *state = argument, *virtual_table = (const u64 *)*state;
	const char *types = types_in(virtual_table);

	body->function = virtual_table[RUN_SLOT];
	/* valgrind would report the search as the program's error. */
	if (!is_under_valgrind && (*types == 'M' || after_prefix(types, "PF") || after_prefix(types, "PDoF")))
		find_callables(state, *types == 'M', body);
}
