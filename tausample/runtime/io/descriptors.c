/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Remembers each descriptor's name from its first transfer, since checking it at every call would
 * take an fstat, for which a network file system may ask its server. A name is forgotten when its
 * descriptor is closed, and again when the number is given out, in case we have missed the close.
 */
#include "io.h"

#include "../guest/guest.h"

/* Higher descriptors are looked up at every call. */
#define REMEMBERED 65536
#define PROMPT_LOOKS 100
#define NANOSECONDS_BETWEEN_LOOKS 10000000

/* A struct name, 0 for none, or an odd number while some thread looks the name up. */
static u64 names[REMEMBERED];
static u32 used; /* no higher descriptor has a name */

INLINE struct name *remembered(int fd)
{
	u64 word = (u32)fd < REMEMBERED ? LOAD(names[fd]) : 0;

	return word & 1 ? NULL : (struct name *)word;
}

/*
 * Naming a file takes system calls that the program may not make, so a sandbox that it has entered
 * unseen is looked for first. That costs far more than the name, and is spaced out if files are many.
 */
static void look_for_sandbox(void)
{
	static u64 looks, next_look;

	if (LOAD(is_sandboxed) || (LOAD(looks) >= PROMPT_LOOKS && monotonic_time() < LOAD(next_look)))
		return;
	if (may_still_make_system_calls() && ADD(looks, 1) + 1 >= PROMPT_LOOKS)
		STORE(next_look, monotonic_time() + NANOSECONDS_BETWEEN_LOOKS);
}

/* A child of vfork has descriptors of its own, but its parent's table. */
static bool may_remember(int fd)
{
	look_for_sandbox();
	if ((u32)fd >= REMEMBERED || is_child_of_vfork())
		return false;
	for (u32 old; (old = LOAD(used)) <= (u32)fd && !CLAIM(used, old, (u32)fd + 1);)
		;
	return true;
}

/* If another thread replaces the descriptor meanwhile, it takes the mark away, and the name is not kept. */
static RARE struct name *learn_name(int fd)
{
	u64 mark = (u64)__builtin_frame_address(0) | 1;

	if (!may_remember(fd))
		return look_up_descriptor(fd);
	__atomic_store_n(&names[fd], mark, __ATOMIC_SEQ_CST);
	struct name *name = look_up_descriptor(fd);

	CLAIM(names[fd], mark, (u64)name);
	return name;
}

struct name *name_of_descriptor(int fd)
{
	return fd < 0 ? NULL : remembered(fd) ?: learn_name(fd);
}

void forget_descriptors(u32 first, u32 last)
{
	for (u32 fd = first; fd <= last && fd < LOAD(used); fd++)
		if (LOAD(names[fd]))
			STORE(names[fd], 0);
}

void forget_descriptor(int fd)
{
	forget_descriptors((u32)fd, (u32)fd);
}

void copy_descriptor(int old, int new)
{
	struct name *name = remembered(old);

	if (old == new)
		return;
	forget_descriptor(new);
	if (name && is_path(name) && may_remember(new))
		STORE(names[new], (u64)name);
}

/* What a close does is done before it too, because another thread may get the number at once. */
#define CHANGE(name, before, after)                                               \
	static FORWARDS long name(long a, long b, long c, long d, long e, long f) \
	{                                                                         \
		any_function real = take_target();                                \
                                                                                  \
		before;                                                           \
		long result = real(a, b, c, d, e, f);                             \
                                                                                  \
		after;                                                            \
		return result;                                                    \
	}

static void forget_pair(long pair, long result)
{
	if ((int)result)
		return;
	forget_descriptor(((int *)pair)[0]);
	forget_descriptor(((int *)pair)[1]);
}

CHANGE(wrap_close, forget_descriptor((int)a), forget_descriptor((int)a))
CHANGE(wrap_close_range, forget_descriptors((u32)a, (u32)b), forget_descriptors((u32)a, (u32)b))
CHANGE(wrap_closefrom, forget_descriptors((int)a < 0 ? 0 : (u32)a, ~0u), )
CHANGE(wrap_open, , forget_descriptor((int)result))
CHANGE(wrap_pipe, , forget_pair(a, result))
CHANGE(wrap_socketpair, , forget_pair(d, result))
CHANGE(wrap_dup, , copy_descriptor((int)a, (int)result))
CHANGE(wrap_daemon, , forget_descriptors(0, 2))
CHANGE(wrap_login_tty, , (forget_descriptors(0, 2), forget_descriptor((int)a)))

const void *descriptor_wrapper_for(const char *name)
{
	static const struct named_wrapper wrappers[] = {
		{"close", wrap_close},
		{"close_nocancel", wrap_close},
		{"connect", wrap_close}, /* a socket is named by its peer */
		{"close_range", wrap_close_range},
		{"closefrom", wrap_closefrom},
		{"open", wrap_open},
		{"open_2", wrap_open},
		{"open64", wrap_open},
		{"open64_2", wrap_open},
		{"openat", wrap_open},
		{"openat_2", wrap_open},
		{"openat64", wrap_open},
		{"openat64_2", wrap_open},
		{"creat", wrap_open},
		{"creat64", wrap_open},
		{"socket", wrap_open},
		{"accept", wrap_open},
		{"accept4", wrap_open},
		{"pipe", wrap_pipe},
		{"pipe2", wrap_pipe},
		{"socketpair", wrap_socketpair},
		{"dup", wrap_dup},
		{"dup2", wrap_dup},
		{"dup3", wrap_dup},
		{"daemon", wrap_daemon},
		{"forkpty", wrap_daemon},
		{"login_tty", wrap_login_tty},
	};

	return wrapper_among(wrappers, COUNT_OF(wrappers), name);
}
