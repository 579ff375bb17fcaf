/* SPDX-License-Identifier: BSD-3-Clause */
/* The functions that the wrappers from `tausample wrap` call. Wrappers outlive a release, so this is ABI. */
#include "forwarding.h"

#include "../python/python.h"
#include "../redirect/redirect.h"
#include "wrapped.h"

#define IS_OUTERMOST 1

struct tausample_function {
	const char *name, *library;
	struct name *handle;
	/* An implementation of MPI or OpenSHMEM makes calls of itself, which are not the program's. */
	int is_outermost_only;
};

static RARE struct name *name_of(const struct tausample_function *function)
{
	struct name *groups = name_from(OTHER_NAME, PIECES(text_of(function->library), text_of(CALL_GROUP)), NO_DETAIL);

	return groups ? timer_name(text_of(function->name), groups->text, USER_GROUP) : NULL;
}

/* `frame` is the wrapper's canonical frame address. The result is for tausample_leave_call(). */
PUBLIC u64 tausample_enter_call(struct tausample_function *function, const u64 *frame)
{
	struct caller caller = {(u64)(frame - 1), frame[-1]};
	struct thread *thread = enter_runtime(caller.sp);
	u64 call = 0;

	if (!thread)
		return count_refusal(), 0;
	/* Another copy of the runtime may have served it so far. */
	struct name *name = as_name(LOAD(function->handle));

	if (UNLIKELY(!name))
		STORE(function->handle, name = name_of(function));
	if (!function->is_outermost_only)
		call = (u64)open_wrapped(thread, name, as_written(thread, caller));
	else if (!is_nested_call(name, caller))
		call = (u64)open_outermost(thread, name, caller) | IS_OUTERMOST;
	leave_runtime(thread);
	return call;
}

PUBLIC void tausample_leave_call(u64 call)
{
	struct ts_total *row = (struct ts_total *)(call & ~(u64)IS_OUTERMOST);
	struct thread *thread = row ? enter_runtime(RETURN_ADDRESS_PLACE) : NULL;

	if (call & IS_OUTERMOST)
		end_outermost_call();
	if (thread) {
		close_wrapped(thread, row);
		leave_runtime(thread);
	}
}

struct entered {
	u64 call;
	void *real;
};

/*
 * tausample_enter_call() for a preloaded wrapper, which a stub leads to. It also returns the
 * function to call.
 */
PUBLIC struct entered tausample_enter_redirected(struct tausample_function *function, const u64 *frame)
{
	void *real = take_target();

	return (struct entered){tausample_enter_call(function, frame), real};
}

/* The one name that a preloaded library of wrappers exports. */
static struct tausample_wrappers {
	struct tausample_wrappers *next; /* the runtime's to set */
	u64 count;
	const struct named_wrapper *rows; /* in the order of their names */
} *libraries;

bool add_generated_wrappers(const struct link_map *object)
{
	struct tausample_wrappers *library = address_in(object, "tausample_wrappers"), **end = &libraries;

	if (!library || !is_start_up_object(object))
		return false;
	while (*end && *end != library)
		end = &(*end)->next;
	STORE(*end, library);
	return true;
}

static const void *wrapper_for(const char *name)
{
	for (const struct tausample_wrappers *library = libraries; library; library = library->next) {
		for (u64 low = 0, high = library->count; low < high;) {
			const struct named_wrapper *middle = &library->rows[(low + high) / 2];
			int order = compare_texts(name, middle->name);

			if (!order)
				return middle->wrapper;
			if (order < 0)
				high = (low + high) / 2;
			else
				low = (low + high) / 2 + 1;
		}
	}
	return NULL;
}

const struct family generated_family = {.wrapper_for = wrapper_for};
