/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the interpreter and its bindings among the loaded objects, and joins the runtime as a feature. */
#include "python.h"

#include "../core/features.h"
#include "../core/loaded.h"

#define MOST_BINDINGS 16

struct ts_python_lines *python_lines;
u32 binding_count;

static struct binding {
	u64 start, size;
} bindings[MOST_BINDINGS], greenlet;

/*
 * The only two functions of the interpreter that the runtime calls. From 3.9 to 3.14 they read a
 * variable and a pthread key, and neither allocate nor lock.
 */
static struct {
	int (*is_initialized)(void);
	void *(*own_state)(void); /* set last */
	bool may_be_unloaded;
} api;

static bool is_binding(const struct link_map *object)
{
	return symbol_in(object, "PyInit_MPI") || symbol_in(object, "ffi_call") ||
	       symbol_in(object, "PyInit__ctypes") || symbol_in(object, "PyInit__cffi_backend");
}

static void add_if_binding(const struct link_map *object)
{
	if (!is_binding(object))
		return;
	struct segments all = segments_of(object);

	for (const Elf64_Phdr *each = all.first; each < all.end && binding_count < MOST_BINDINGS; each++) {
		u64 start = object->l_addr + each->p_vaddr;

		if (each->p_type != PT_LOAD || !(each->p_flags & PF_X) || is_in_binding(start))
			continue;
		bindings[binding_count] = (struct binding){start, each->p_memsz};
		STORE(binding_count, binding_count + 1);
	}
}

bool is_in_binding(u64 address)
{
	for (u32 index = 0, count = LOAD(binding_count); index < count; index++)
		if (address - bindings[index].start < bindings[index].size)
			return true;
	return false;
}

static void note_if_greenlet(const struct link_map *object)
{
	if (greenlet.size || !symbol_in(object, "PyInit__greenlet"))
		return;
	struct segments all = segments_of(object);

	for (const Elf64_Phdr *each = all.first; each < all.end && !greenlet.size; each++) {
		if (each->p_type == PT_LOAD && each->p_flags & PF_X) {
			greenlet.start = object->l_addr + each->p_vaddr;
			STORE(greenlet.size, each->p_memsz);
		}
	}
}

bool is_in_greenlet(u64 address)
{
	u64 size = LOAD(greenlet.size);

	return address - greenlet.start < size;
}

/* The first interpreter counts: an extension module may bring in a libpython that never runs. */
static void notice_object(const struct link_map *object)
{
	if (api.own_state) {
		note_if_greenlet(object);
		return add_if_binding(object);
	}
	void *own_state = address_in(object, "PyGILState_GetThisThreadState");

	if (!own_state || !(api.is_initialized = address_in(object, "Py_IsInitialized")))
		return;
	api.may_be_unloaded = !is_start_up_object(object);
	STORE(api.own_state, own_state);
	for (const struct link_map *earlier = object; earlier; earlier = earlier->l_prev)
		add_if_binding(earlier);
}

static void forget_unloaded_interpreter(void)
{
	void *own_state = api.own_state;

	if (own_state && address_in(object_at((u64)own_state), "PyGILState_GetThisThreadState") != own_state)
		STORE(api.own_state, NULL);
}

bool is_interpreter_alive(void)
{
	return api.is_initialized();
}

u64 own_thread_state(void)
{
	void *(*own_state)(void) = LOAD(api.own_state);

	/* The runtime hears that a library has gone only when the next is loaded. */
	if (!own_state || (api.may_be_unloaded && !is_readable((const u64 *)((u64)own_state & -sizeof(u64)))))
		return 0;
	return is_interpreter_alive() ? (u64)own_state() : 0;
}

static void attach(void *section)
{
	python_lines = section;
}

const struct feature python_feature = {
	.letter = TS_PYTHON_LINES,
	.attach = attach,
	.on_load = notice_object,
	.on_unload = forget_unloaded_interpreter,
};
