/* SPDX-License-Identifier: BSD-3-Clause */
/* Gives each thread an entry in the arena, and pages of rows. */
#include "features.h"

#include "../guest/guest.h"

#include <signal.h>
#include <time.h>

#define MOST_NAPS 1000

__thread struct thread this_thread __attribute__((tls_model("initial-exec")));

static void raise_to(u32 *most, u32 value)
{
	for (u32 old; (old = LOAD(*most)) < value && !CLAIM(*most, old, value);)
		;
}

static union ts_page *claim_page(struct thread *thread, u32 flags)
{
	struct ts_arena *arena = process.arena;
	u32 owner = (u32)(thread->entry - arena->entries + 1) | flags;

	/* With the arena full, every call in a new context comes here; most must not search it. */
	if (arena->owners[TS_PAGES - 1] && thread->failures++ % 1024)
		return NULL;
	for (u32 page = 1; page < TS_PAGES; page++) {
		if (!LOAD(arena->owners[page]) && CLAIM(arena->owners[page], 0, owner)) {
			raise_to(&arena->counts.pages, page + 1);
			thread->failures = 0;
			return &arena->pages[page];
		}
	}
	return NULL;
}

/* Returns BPF's slot for the thread, or if there is none the fallback in the thread's entry. */
static struct ts_slot *find_slot(struct ts_entry *entry)
{
	for (u32 index = 1; index < process.settings.slot_count; index++) {
		struct ts_slot *slot = &process.slots[index];

		if (slot->tid == entry->slot.tid && slot->image == process.settings.image) {
			entry->slot.thread = slot->thread;
			return slot;
		}
	}
	return &entry->slot;
}

/*
 * Takes a free entry. Threads can come and go faster than the collector frees their entries, so
 * this waits up to a second for one.
 */
static struct ts_entry *claim_entry(void)
{
	struct ts_entry *entries = process.arena->entries;
	struct timespec nap = {0, 1000000};

	for (int naps = 0; naps < MOST_NAPS; naps++) {
		for (struct ts_entry *entry = entries; entry < entries + TS_MAX_THREADS; entry++) {
			if (!LOAD(entry->state) && CLAIM(entry->state, TS_ENTRY_FREE, TS_ENTRY_CLAIMED)) {
				STORE(process.is_crowded, 0);
				return entry;
			}
		}
		if (LOAD(process.is_crowded))
			break;
		system_call(SYS_nanosleep, (long)&nap, 0, 0, 0, 0);
	}
	STORE(process.is_crowded, 1);
	return NULL;
}

static bool admit(struct thread *thread)
{
	struct ts_arena *arena = process.arena;
	struct ts_entry *entry = thread->entry = claim_entry();

	if (!entry)
		return false;
	u32 index = (u32)(entry - arena->entries);

	raise_to(&arena->counts.entries, index + 1);
	entry->slot.tid = current_tid();
	entry->started = thread->changed_at = read_ticks();
	thread->slot = find_slot(entry);
	STORE(entry->state, TS_ENTRY_READY);
	thread->log = index < process.settings.log_count ? arena->logs[index] : NULL;
	thread->top = arena->pages[0].rows;
	thread->spare_row = NULL, thread->block = NULL;
	thread->excused_stops += thread->open_by_hand;
	thread->open_by_hand = thread->failures = 0;
	thread->buckets = (struct ts_total **)claim_page(thread, TS_INDEX_PAGE);
	return thread->buckets;
}

/* A handler on the signal stack runs inside the frames that it interrupted, wherever that lies. */
bool is_interrupted(u64 frame, u64 sp)
{
	stack_t stack = {NULL, 0, 0};

	system_call(SYS_sigaltstack, 0, (long)&stack, 0, 0, 0);
	return sp - (u64)stack.ss_sp < stack.ss_size && frame - (u64)stack.ss_sp >= stack.ss_size;
}

/* At a thread's first call: connects the process if need be, and gives the thread its entry. */
static bool join(struct thread *thread, u64 sp)
{
	if (thread->refused_in == process.arena_epoch + 1 || LOAD(process.state) == FAILED ||
	    (!LOAD(process.arena_epoch) && !may_make_system_calls()) || is_child_of_vfork() || !connect_process())
		return false;
	struct ts_counts *counts = &process.arena->counts;

	if (!admit(thread)) {
		thread->refused_in = process.arena_epoch + 1;
		return false;
	}
	thread->admitted_in = process.arena_epoch + 1;
	NOTIFY_FEATURES(on_new_thread, thread);
	if (process.settings.uses_tsc && !process.settings.by_call_site && !process.settings.counter_count &&
	    !process.edge_hooks[0] && !process.trace)
		thread->quick_in = thread->admitted_in;
	ADD(counts->calls_in_signals, __atomic_exchange_n(&process.early_calls, 0, __ATOMIC_RELAXED));
	ADD(counts->calls_lost, __atomic_exchange_n(&process.early_losses, 0, __ATOMIC_RELAXED));
	if (CLAIM(counts->call_ticks, 0, 1)) {
		leave_runtime(thread);
		measure_call_cost();
		thread->busy = sp;
	}
	return true;
}

struct thread *enter_slowly(u64 sp)
{
	struct thread *thread = &this_thread;

	if (!has_collector())
		return NULL;
	/*
	 * This call comes from a signal handler that has interrupted the runtime, unless an earlier
	 * handler jumped out of the runtime and left `busy` set.
	 */
	if (thread->busy && (sp < thread->busy || is_interrupted(thread->busy, sp))) {
		ADD(*(LOAD(process.arena_epoch) ? &process.arena->counts.calls_in_signals : &process.early_calls), 1);
		return NULL;
	}
	thread->busy = sp;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (thread->admitted_in == LOAD(process.arena_epoch) + 1 || join(thread, sp))
		return thread;
	leave_runtime(thread);
	return NULL;
}

void count_refusal(void)
{
	if (!has_collector() || this_thread.busy)
		return;
	if (LOAD(process.arena_epoch))
		ADD(process.arena->counts.calls_lost, 1);
	else if (!LOAD(process.state))
		ADD(process.early_losses, 1);
}

RARE struct ts_total *add_row(struct thread *thread, u32 kind, u64 key, u64 parent, u64 subject,
			      struct name *name, u64 call_site)
{
	struct ts_total *row = thread->spare_row;
	u32 offset = name ? publish(name) : 0;

	if ((name && !offset) || (!row && !(row = (struct ts_total *)claim_page(thread, 0))))
		return NULL;
	thread->spare_row = (u64)(row + 1) % sizeof(union ts_page) ? row + 1 : NULL;
	row->frame.context = key;
	row->parent = parent, row->subject = subject, row->call_site = call_site, row->name = offset;
	STORE(row->kind, kind);
	return *place_of(thread, key) = row;
}

struct ts_total *row_for(struct thread *thread, u32 kind, u64 parent, u64 subject, struct name *name)
{
	u64 key = key_of(kind, parent, subject);
	struct ts_total *row = *place_of(thread, key);

	if (UNLIKELY(!row) && !(row = add_row(thread, kind, key, parent, subject, name, 0)))
		ADD(process.arena->counts.calls_lost, 1);
	return row;
}
