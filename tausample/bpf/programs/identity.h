/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/* Restricts a recording for the daemon's client to the tasks that the client could ptrace. */
#pragma once

#include "thread_events.h"

#define DUMPABLE_BITS 3
#define DUMPABLE_BY_OWNER 1
#define NO_NEW_PRIVS 1
#define MOST_NAMESPACE_LEVELS 33

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	u32 val;
} kuid_t;

typedef struct {
	u32 val;
} kgid_t;

struct user_namespace {
	struct user_namespace *parent;
	kuid_t owner;
};

struct cred {
	kuid_t uid, euid, suid;
	kgid_t gid, egid, sgid;
	struct {
		u64 val;
	} cap_permitted;
	struct user_namespace *user_ns;
};

/*
 * Depending on the kernel, dumpability is in a word of the mm's flags, in a bitmap of them, or in this
 * structure.
 */
struct task_exec_state {
	enum task_dumpable { TASK_DUMPABLE_OFF } dumpable;
};

struct mm_struct___word {
	unsigned long flags;
};

struct mm_struct___bitmap {
	struct {
		unsigned long __mm_flags[1];
	} flags;
};

#pragma clang attribute pop

/* Fixed at load time, so for a recording without an owner the verifier removes all of this. */
const volatile struct ts_owner ts_owner;

MAP(ts_processes, ARRAY, u32, struct ts_process, 1, BPF_F_MMAPABLE);

INLINE u64 kernel_word(const void *address)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}

/*
 * Whether the task's owner may dump it. A task without memory has nothing to hide. On a kernel with
 * none of the known layouts, no task counts as dumpable.
 */
INLINE int is_dumpable(const struct task_struct *task)
{
	const struct mm_struct___word *word = (void *)task->mm;
	const struct mm_struct___bitmap *bitmap = (void *)word;

	if (!word)
		return 1;
	if (FIELD_EXISTS(task->exec_state))
		return task->exec_state->dumpable == DUMPABLE_BY_OWNER;
	if (FIELD_EXISTS(word->flags))
		return (word->flags & DUMPABLE_BITS) == DUMPABLE_BY_OWNER;
	return FIELD_EXISTS(bitmap->flags) && (kernel_word(&bitmap->flags) & DUMPABLE_BITS) == DUMPABLE_BY_OWNER;
}

/*
 * Whether the owner holds all these capabilities in a user namespace. The owner has every capability in
 * a namespace that it made, and in those beneath that one.
 */
GLOBAL int ts_may_hold(u64 capabilities, u64 namespace)
{
	const struct ts_state *state = element(&ts_state, 0);

	if (!state)
		return 0;
	if (namespace == state->user_namespace)
		return !(capabilities & ~ts_owner.capabilities);
	for (u32 level = 0; namespace && level < MOST_NAMESPACE_LEVELS; level++) {
		struct user_namespace *inner = (void *)namespace;

		namespace = kernel_word(&inner->parent);
		if (namespace == state->user_namespace)
			return (u32)kernel_word(&inner->owner) == ts_owner.uid;
	}
	return 0;
}

/*
 * Whether the owner could ptrace the task, by the tests of the kernel's __ptrace_may_access and
 * cap_ptrace_access_check.
 */
static int may_observe(const struct task_struct *task)
{
	const struct cred *cred = task->real_cred;
	u32 uid = ts_owner.uid, gid = ts_owner.gid;

	if ((cred->uid.val ^ uid) | (cred->euid.val ^ uid) | (cred->suid.val ^ uid) | (cred->gid.val ^ gid) |
	    (cred->egid.val ^ gid) | (cred->sgid.val ^ gid))
		return 0;
	return is_dumpable(task) && ts_may_hold(kernel_word(&cred->cap_permitted), kernel_word(&cred->user_ns));
}

INLINE struct ts_process *process_of(const struct tracee *tracee)
{
	return ts_owner.is_set && tracee->process_slot ? element(&ts_processes, tracee->process_slot) : NULL;
}

/*
 * Whether no exec can give the task's process privilege. no_new_privs is a thread's own flag, and
 * passes only to the threads that it starts afterwards, so the task must be the only thread.
 */
INLINE int is_sealed(const struct task_struct *task)
{
	u64 flags = task->atomic_flags;

	OPAQUE(flags);
	return flags & NO_NEW_PRIVS && ONCE(task->signal->nr_threads) == 1;
}

/*
 * Withholds the process's mappings: from here on, what the kernel reports under its pid may be another
 * program's.
 */
INLINE void close_process(const struct tracee *tracee, int is_gone)
{
	struct ts_process *process = process_of(tracee);

	if (!process)
		return;
	if (!process->closed_since)
		ONCE(process->closed_since) = bpf_ktime_get_ns();
	if (is_gone)
		ONCE(process->is_gone) = 1;
}

/* Returns true to the one caller that gets to end the task. A sample can interrupt another caller. */
INLINE int begin_end(struct tracee *tracee)
{
	return !__sync_val_compare_and_swap(&tracee->ended, 0, 1);
}

/*
 * Stops tracing a task that the owner may not observe. It stays in ts_tracees, so that it is never
 * adopted again.
 */
static int bar(const struct task_struct *task, struct tracee *tracee)
{
	tracee->is_barred = 1;
	if (!begin_end(tracee))
		return 0;
	close_process(tracee, 1);
	send_thread_event(TS_THREAD_ENDED, task, tracee, bpf_ktime_get_ns());
	tracee->slot = 0;
	COUNT(threads_ended);
	if (task->pid == task->tgid)
		COUNT(threads_dropped);
	return 0;
}

/*
 * Returns the task's state if it is traced and may be observed. Everything that reads a task's
 * registers or memory must get the state from here, so that the check is made each time.
 */
INLINE struct tracee *observed(const struct task_struct *task)
{
	struct tracee *tracee = tracee_of(task);

	if (!ts_owner.is_set || !tracee || (!tracee->is_barred && may_observe(task)))
		return tracee;
	bar(task, tracee);
	return NULL;
}
