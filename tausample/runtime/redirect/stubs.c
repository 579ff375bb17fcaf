/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hands out stubs, without locks. A function has one stub however it was reached, so that its
 * addresses still compare equal.
 */
#include "redirect.h"

/* At most half are in use, so a search always ends. */
#define PLACES (2 * MOST_REDIRECTS)

extern char redirect_stubs[];

struct redirect redirects[MOST_REDIRECTS];
static u32 redirect_count;
static u16 places[PLACES]; /* an open hash table by key, of indices + 1 */

static u16 add_redirect(const struct redirect *model)
{
	u32 index = LOAD(redirect_count) < MOST_REDIRECTS ? ADD(redirect_count, 1) : MOST_REDIRECTS;

	if (index >= MOST_REDIRECTS)
		return 0;
	redirects[index] = *model;
	return (u16)(index + 1);
}

struct redirect *redirect_like(struct redirect model)
{
	u16 fresh = 0;

	for (u64 place = mix((u64)model.key, 0) % PLACES;; place = (place + 1) % PLACES) {
		if (UNLIKELY(!LOAD(places[place]))) {
			if (!fresh && !(fresh = add_redirect(&model)))
				return NULL;
			CLAIM(places[place], 0, fresh);
		}
		struct redirect *redirect = &redirects[LOAD(places[place]) - 1];

		if (redirect->key == model.key && redirect->wrapper == model.wrapper)
			return redirect;
	}
}

void *stub_for_target(const void *target)
{
	for (u64 place = mix((u64)target, 0) % PLACES; LOAD(places[place]); place = (place + 1) % PLACES) {
		const struct redirect *redirect = &redirects[places[place] - 1];

		if (redirect->family && redirect->key == target && redirect->target == target)
			return stub_for_target(stub_of(redirect)) ?: stub_of(redirect);
	}
	return NULL;
}

void *stub_of(const struct redirect *redirect)
{
	return redirect_stubs + STUB_BYTES * (redirect - redirects);
}

struct redirect *redirect_behind(const void *address)
{
	u64 index = ((u64)address - (u64)redirect_stubs) / STUB_BYTES;

	return index < MOST_REDIRECTS && address == stub_of(&redirects[index]) ? &redirects[index] : NULL;
}
