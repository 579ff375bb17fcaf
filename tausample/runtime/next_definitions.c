/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the function that a wrapper stands before: the one that its caller would have got. */
#include "forwarding.h"
#include "loaded.h"

#pragma GCC visibility push(default)
#include <dlfcn.h>
#pragma weak dlopen
#pragma weak dlsym
#pragma GCC visibility pop

#define CALL_SITES 8192
#define MOST_STEPS 16
#define MPI_ERR_OTHER 16

static bool defines(const struct link_map *object, const char *name)
{
	return symbol_in(object, name) && !symbol_in(object, "tausample_settle");
}

/* Returns how many libraries define it, up to the first that the program started with. */
static u32 find_definers(const char *name, const struct link_map **first, bool *is_lasting)
{
	bool is_after_us = false;
	u32 index = 0, count = 0;

	for (const struct link_map *object = first_object(); object; object = object->l_next, index++) {
		if (is_after_us && defines(object, name)) {
			*first = count++ ? *first : object;
			if ((*is_lasting = index < start_up_objects))
				break;
		}
		is_after_us |= is_this_library(object);
	}
	return count;
}

/* It is never closed again, so what we remember about it stays true. */
static void *kept_open(const struct link_map *object)
{
	return dlopen && dlsym ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* Plug-ins may each bring their own MPI, or stubs for one. Only the loader knows whose is whose. */
static const struct link_map *definer_for(u64 caller, const char *name, const struct link_map *otherwise)
{
	void *handle = kept_open(object_at(caller));
	void *found = handle ? dlsym(RTLD_DEFAULT, name) ?: dlsym(handle, name) : NULL;

	return found && defines(object_at((u64)found), name) ? object_at((u64)found) : otherwise;
}

/* These serve a plug-in that has taken our wrappers for a sign of MPI. */
static int answer_no(int *flag)
{
	return *flag = 0;
}

static int fail(void)
{
	return MPI_ERR_OTHER;
}

static RARE u64 bind_wrapper(u32 number, u64 caller, u64 *for_call_site)
{
	const struct wrapper *wrapper = &wrappers[number];
	const char *name = wrapper_names + wrapper->symbol;
	const struct link_map *object = NULL;
	bool is_lasting = false;
	u32 count = find_definers(name, &object, &is_lasting);

	if (!count)
		return wrapper->shape.action == TS_DO_INQUIRE ? (u64)answer_no : (u64)fail;
	if (count > 1)
		object = definer_for(caller, name, object);
	if (!is_lasting)
		kept_open(object);
	u64 target = (u64)address_in(object, name);

	if (ELF64_ST_TYPE(symbol_in(object, name)->st_info) == STT_GNU_IFUNC)
		target = ((u64(*)(void))target)();
	bool has_handles = !wrapper->is_shmem && wrapper->shape.action != TS_DO_CONTROL;

	if (wrapper->shape.action && (!has_handles || adopt_mpi(object)))
		target |= HAS_KNOWN_HANDLES;
	if (is_lasting)
		STORE(bound_wrappers[number].target, target);
	else if (for_call_site)
		STORE(*for_call_site, target);
	return target;
}

u64 target_for(u32 number, u64 caller)
{
	static struct {
		u64 key, target;
	} sites[CALL_SITES];
	u64 key = caller << 16 | number, first = mix(key, 0);

	for (u64 step = 0; step < MOST_STEPS; step++) {
		typeof(sites[0]) *site = &sites[(first + step) % CALL_SITES];

		if (!LOAD(site->key))
			CLAIM(site->key, 0, key);
		if (LOAD(site->key) == key)
			return LOAD(site->target) ?: bind_wrapper(number, caller, &site->target);
	}
	return bind_wrapper(number, caller, NULL);
}

/* A program that looks for MPI by a weak reference must not find one where there is none. */
void hide_unbacked_wrappers(void)
{
	for (const struct link_map *object = first_object(); object; object = object->l_next) {
		const Elf64_Rela *all = dynamic_address(object, DT_RELA);
		const Elf64_Sym *symbols = dynamic_address(object, DT_SYMTAB);
		const char *strings = dynamic_address(object, DT_STRTAB);
		u64 count = all && symbols ? dynamic_value(object, DT_RELASZ) / sizeof(*all) : 0;

		for (u64 index = dynamic_value(object, DT_RELACOUNT); index < count; index++) {
			const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(all[index].r_info)];
			u64 *word = (u64 *)(object->l_addr + all[index].r_offset);
			const struct link_map *definer = NULL;
			bool is_lasting;

			if (holds_address(ELF64_R_TYPE(all[index].r_info)) &&
			    *word - (u64)first_stub < (u64)(last_stub - first_stub) &&
			    ELF64_ST_BIND(symbol->st_info) == STB_WEAK &&
			    !find_definers(strings + symbol->st_name, &definer, &is_lasting))
				write_slot((void **)word, NULL);
		}
	}
}
