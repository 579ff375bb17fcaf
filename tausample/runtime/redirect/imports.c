/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds the slots that hold intercepted functions, in each object that is loaded, and redirects them. */
#include "redirect.h"

#include "../core/features.h"
#include "../threads/starts.h"
#include "../unwind/cached_stacks.h"

#pragma GCC visibility push(default)
#include <dlfcn.h>
#pragma weak dlsym
#pragma GCC visibility pop

/* The work on one object. */
struct scan {
	const struct link_map *object;
	const struct family *families[MOST_FAMILIES];
	const Elf64_Sym *symbols;
	const char *strings;
	struct slot_writer slots, relocations;
};

struct relocations {
	const Elf64_Rela *first, *end;
};

static struct list_changes seen;

/* A record is used again if a new object takes an old one's place, so it starts afresh each time. */
static struct redirect *redirect_for(const struct family *family, const char *name, const void *key, void *target)
{
	struct redirect model = {NULL, {{target, family->wrapper_for(name)}}, key, family, name};

	model.entry = first_entry(&model);
	struct redirect *redirect = redirect_like(model);

	if (!redirect) {
		note("libtausample.too_many_redirects");
		return NULL;
	}
	STORE(redirect->name, name);
	STORE(redirect->target, target);
	STORE(redirect->entry, model.entry);
	return redirect;
}

/* Puts the wrappers that the families have for a name in front of `target`. */
static void *wrapped(const struct family *const *families, const char *name, void *target,
		     const struct link_map *definer)
{
	for (const struct family *family; (family = *families++);) {
		if (!family->wrapper_for(name) || (definer && family->accepts && !family->accepts(definer, name)))
			continue;
		struct redirect *redirect = redirect_for(family, name, target, target);

		target = redirect ? stub_of(redirect) : target;
	}
	return target;
}

/*
 * Only the named function's own code is wrapped. These are left alone: a variable of that name, our
 * own stub, and the PLT entry that stands for the function in an executable, whose own slot is
 * redirected.
 */
void *intercepted(const struct family *const *families, const char *name, void *function)
{
	const struct link_map *definer = object_at((u64)function);
	const Elf64_Sym *symbol = function_in(definer, name, function);

	/* A program may be linked with another installation's runtime, which has redirected it first. */
	if (!symbol && !is_this_library(definer) && is_part_of_runtime(definer))
		return wrapped(families, name, function, NULL);
	if (!symbol)
		return function;
	return wrapped(families, (const char *)dynamic_address(definer, DT_STRTAB) + symbol->st_name, function, definer);
}

static void **slot_of(const struct scan *scan, const Elf64_Rela *relocation)
{
	return (void **)(scan->object->l_addr + relocation->r_offset);
}

/* Until its first call, a lazy slot leads back into its own object's PLT. */
static bool is_unbound(const struct scan *scan, const Elf64_Rela *relocation, const char *name, void *value)
{
	void *const *plt_table = dynamic_address(scan->object, DT_PLTGOT);

	return IS_CALL_SLOT(ELF64_R_TYPE(relocation->r_info)) && plt_table && plt_table[LAZY_BINDER_WORD] &&
	       object_at((u64)value) == scan->object && value != address_in(scan->object, name);
}

/*
 * Returns the stub for a slot that is not bound yet. The loader still binds it at its first call,
 * or fails to. But the slot's relocation is changed, so that the loader writes the function into
 * our record and the slot keeps our stub.
 */
static void *bound_later(struct scan *scan, const struct family *const *families, const Elf64_Rela *relocation,
			 const char *name)
{
	void **slot = slot_of(scan, relocation);
	u64 index = (u64)(relocation - (const Elf64_Rela *)dynamic_address(scan->object, DT_JMPREL));
	struct redirect *binder = redirect_like((struct redirect){
		.entry = bind_lazily, .plt_table = dynamic_address(scan->object, DT_PLTGOT), .key = slot});
	struct redirect *redirect = redirect_for(*families, name, slot, binder ? stub_of(binder) : NULL);

	if (!binder || !redirect)
		return NULL;
	binder->relocation_index = index;
	if (!replace_word(&scan->relocations, (void **)&relocation->r_offset, (void *)relocation->r_offset,
			  (void *)((u64)&redirect->target - scan->object->l_addr)))
		return NULL;
	return wrapped(families + 1, name, stub_of(redirect), NULL);
}

static void redirect_slot(struct scan *scan, const Elf64_Rela *relocation)
{
	const Elf64_Sym *symbol = &scan->symbols[ELF64_R_SYM(relocation->r_info)];
	const char *name = scan->strings + symbol->st_name;
	const struct family *const *families = scan->families;
	void **slot = slot_of(scan, relocation);

	while (*families && !(*families)->wrapper_for(name))
		families++;
	if (!*families || (u64)slot % sizeof(*slot) || (u64)slot - (u64)redirects < sizeof(redirects))
		return;
	void *old = LOAD(*slot), *new = NULL;
	bool is_lazy = old && is_unbound(scan, relocation, name, old);
	/* A weak reference to TAU's API is how TAU.h asks for a tool. No other is ever satisfied. */
	bool asks_for_tool = *families == &tau_family && ELF64_ST_BIND(symbol->st_info) == STB_WEAK;

	if (asks_for_tool && (!old || (is_lazy && !next_definer(first_object(), name))))
		new = (void *)tau_family.wrapper_for(name);
	else if (is_lazy)
		new = bound_later(scan, families, relocation, name);
	else if (old)
		new = intercepted(families, name, old);
	if (new && new != old)
		replace_word(&scan->slots, slot, old, new);
}

static struct relocations relocations_of(const struct link_map *object, bool of_plt)
{
	const Elf64_Rela *first = dynamic_address(object, of_plt ? DT_JMPREL : DT_RELA);

	if (!first)
		return (struct relocations){NULL, NULL};
	const Elf64_Rela *end = first + dynamic_value(object, of_plt ? DT_PLTRELSZ : DT_RELASZ) / sizeof(*first);

	/* The relative ones come first, and have no symbol. */
	return (struct relocations){of_plt ? first : first + dynamic_value(object, DT_RELACOUNT), end};
}

static void redirect_object(const struct link_map *object, bool is_new)
{
	struct slot_writer writer = {.object = object, .is_quiet = is_new && !has_libraries_to_time()};
	struct scan scan = {.object = object, .slots = writer, .relocations = writer};

	if (is_part_of_runtime(object))
		return;
	scan.symbols = dynamic_address(object, DT_SYMTAB);
	scan.strings = dynamic_address(object, DT_STRTAB);
	list_families_for(object, scan.families);
	for (int of_plt = 0; of_plt <= 1; of_plt++) {
		struct relocations all = relocations_of(object, of_plt);

		for (const Elf64_Rela *each = all.first; each < all.end; each++)
			if (HOLDS_ADDRESS(ELF64_R_TYPE(each->r_info)) && !each->r_addend)
				redirect_slot(&scan, each);
	}
	finish_writing(&scan.slots);
	finish_writing(&scan.relocations);
}

void redirect_pointers(const struct link_map *object, u64 offset, u64 size)
{
	struct slot_writer writer = {.object = object};
	void **first = (void **)(object->l_addr + offset);

	for (void **word = first; !(offset % sizeof(*word)) && word < first + size / sizeof(*word); word++) {
		void *old = LOAD(*word), *stub = old ? stub_for_target(old) : NULL;

		if (stub)
			replace_word(&writer, word, old, stub);
	}
	finish_writing(&writer);
}

/* An executable has its own copy of the libraries' variables that it uses. */
static void redirect_copied_variables(const struct link_map *program)
{
	const Elf64_Sym *symbols = dynamic_address(program, DT_SYMTAB);
	struct relocations all = relocations_of(program, false);

	for (const Elf64_Rela *each = all.first; each < all.end; each++)
		if (IS_COPY(ELF64_R_TYPE(each->r_info)))
			redirect_pointers(program, each->r_offset, symbols[ELF64_R_SYM(each->r_info)].st_size);
}

/*
 * Returns the first of the last `count` objects. New objects are at the end, and redirecting one
 * twice is harmless.
 */
static const struct link_map *first_of_last(u64 count)
{
	const struct link_map *object = first_object();

	while (object->l_next)
		object = object->l_next;
	while (--count && object->l_prev)
		object = object->l_prev;
	return object;
}

/* `expected`, if given, is how many objects must have been added for all to be relocated. */
static void redirect_held_objects(void *expected, struct list_changes changes)
{
	bool has_new_families = false;

	if ((expected && *(u64 *)expected != changes.added) || (seen.added && changes.added == seen.added))
		return;
	const struct link_map *first = seen.added ? first_of_last(changes.added - seen.added) : first_object();

	/* A new object may lie where another did. */
	if (changes.removed != seen.removed) {
		forget_local_stacks();
		NOTIFY_FEATURES(on_unload);
	}
	seen = changes;
	for (const struct link_map *object = first; object; object = object->l_next) {
		has_new_families |= takes_on_families(object);
		NOTIFY_FEATURES(on_load, object);
	}
	const struct link_map *cpp_library = take_on_cpp_threads(first);
	bool is_new = false;

	for (const struct link_map *object = first_object(); object; object = object->l_next) {
		is_new |= object == first;
		if (is_new || has_new_families || object == cpp_library)
			redirect_object(object, is_new);
	}
	if (has_new_families) {
		redirect_copied_variables(first_object());
		NOTIFY_FEATURES(on_redirected);
	}
}

void redirect_new_objects(void)
{
	if (first_object())
		with_objects_held(redirect_held_objects, NULL);
}

static void count_added(void *added, struct list_changes changes)
{
	*(u64 *)added = changes.added == seen.added ? 0 : changes.added;
}

void catch_up_with_loader(void)
{
	/* The dlsym below may be another tool's, which calls the real one through our stub. */
	static __thread bool is_waiting __attribute__((tls_model("initial-exec")));
	u64 added = 0;

	if (!may_lock_be_stuck && !is_waiting)
		with_objects_held(count_added, &added);
	if (!added)
		return;
	/* dlsym waits for any dlopen that is under way. */
	STORE(is_waiting, true);
	if (dlsym)
		dlsym(RTLD_DEFAULT, SIGN_OF_RUNTIME);
	STORE(is_waiting, false);
	with_objects_held(redirect_held_objects, &added);
}
