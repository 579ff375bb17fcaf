/* SPDX-License-Identifier: BSD-3-Clause */
/* What the wrappers that `tausample wrap` has generated call. Those outlive a release, so this is ABI. */
#include "forwarding.h"

#define PUBLIC __attribute__((visibility("default")))
#define IS_OUTERMOST 1

struct tausample_function {
	const char *name, *library;
	struct name *handle;
	/* An implementation of MPI or OpenSHMEM makes calls of itself, which are not the program's. */
	int is_outermost_only;
};

static RARE struct name *name_of(const struct tausample_function *function)
{
	struct draft groups;

	groups.length = 0;
	append(&groups, text_of(function->library));
	return timer_name(text_of(function->name), append(&groups, text_of(CALL_GROUP)).start, USER_GROUP);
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
		call = (u64)open_wrapped(thread, name, caller);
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
