/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decides at a stub's first call what it does from then on. That depends on which object defines
 * the function, and under lazy binding the loader has not said so yet.
 */
#include "redirect.h"

struct choice {
	const struct redirect *redirect;
	void *entry;
	bool is_in_doubt;
};

static void consider(struct choice *choice, const struct link_map *definer)
{
	const struct family *family = choice->redirect->family;
	void *entry = pass_on;

	if (!family->accepts || family->accepts(definer, choice->redirect->name))
		entry = family->entry_for ? family->entry_for(choice->redirect, definer) : call_wrapper;
	choice->is_in_doubt |= choice->entry && choice->entry != entry;
	choice->entry = entry;
}

/*
 * The start-up objects search each other in the order of the list. Only the loader knows the order
 * of a plug-in's search, so there every definition counts.
 */
static void consider_all_definers(struct choice *choice)
{
	const struct redirect *redirect = choice->redirect;
	bool (*hands_on)(const struct link_map *) = redirect->family->hands_on;
	bool is_order_known = is_start_up_object(object_at((u64)redirect->key));
	struct link_map *definer = next_definer(first_object(), redirect->name);

	if (definer && is_order_known && is_start_up_object(definer))
		return consider(choice, definer);
	for (; definer; definer = next_definer(definer->l_next, redirect->name))
		if (!hands_on || !hands_on(definer))
			consider(choice, definer);
}

static void choose(void *data, struct list_changes changes)
{
	struct choice *choice = data;
	void *target = LOAD(choice->redirect->target);

	if (redirect_behind(target))
		consider_all_definers(choice);
	else
		consider(choice, object_at((u64)target));
}

void *first_entry(const struct redirect *redirect)
{
	const struct family *family = redirect->family;
	struct choice choice = {redirect, NULL, false};

	if (family->chooses_early)
		choose(&choice, (struct list_changes){0, 0});
	if (choice.entry && !choice.is_in_doubt)
		return choice.entry;
	return family->accepts || family->entry_for || family->entry_for_call ? choose_entry : call_wrapper;
}

void *entry_for_this_call(struct redirect *redirect, const u64 *arguments, const void *caller)
{
	const struct family *family = redirect->family;
	struct choice choice = {redirect, NULL, false};

	if (family->entry_for_call)
		return family->entry_for_call(arguments, caller);
	with_objects_held(choose, &choice);
	if (choice.is_in_doubt)
		note("libtausample.ambiguous_lazy_binding");
	/* The loader binds the slot in this call, so the next one knows. */
	if (choice.is_in_doubt || !choice.entry)
		return family->entry_in_doubt ?: pass_on;
	STORE(redirect->entry, choice.entry);
	return choice.entry;
}
