/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Walks the calling thread's stack. A walk is kept with every word that it read, so the next from
 * the same place only compares those: if none has changed, it would come out the same.
 */
#include "cached_stacks.h"

#include "../guest/guest.h"
#include "local_walk.h"

#define MOST_FRAMES 256
#define MOST_READS (2 * MOST_FRAMES)
#define WALK_BYTES (16 << 20)
#define BUCKETS 4096
#define MOST_COMPARED 64

struct read {
	const u64 *place;
	u64 value;
};

struct kept_walk {
	struct kept_walk *next;
	u64 key;
	u32 read_count;
	struct local_stack stack;
	struct read reads[]; /* and after them, the stack's addresses */
};

struct reads {
	u32 count;
	u64 readable_page; /* for can_read_word() */
	struct read each[MOST_READS];
};

static __thread struct reads *noted __attribute__((tls_model("initial-exec")));
static struct kept_walk *buckets[BUCKETS];
static char *memory;
static u64 bytes_used, cache_epoch;

/* Reads a word of the stack for step.h, and notes it for is_unchanged(). */
static READS_FRAMES int ts_read(u64 address, u64 *value)
{
	const u64 *place = (const u64 *)address;

	if (noted->count == MOST_READS || !can_read_word(address, &noted->readable_page))
		return -1;
	noted->each[noted->count++] = (struct read){place, *value = *place};
	return 0;
}

#define TS_STEP_FUNCTION static
#include "../../symbolize/unwind/step.h"

void forget_local_stacks(void)
{
	ADD(cache_epoch, 1);
}

static struct kept_walk *allocate(u64 size)
{
	map_once(&memory, WALK_BYTES);
	u64 offset = ADD(bytes_used, memory ? size : WALK_BYTES);

	return memory && offset + size <= WALK_BYTES ? (void *)(memory + offset) : NULL;
}

/* Returns how many addresses lie above `sp`, or 0 if it does not reach the root. */
static u32 unwind(struct ts_cursor cursor, u64 sp, u64 *addresses)
{
	for (u32 step = 0, count = 0; step < MOST_FRAMES; step++) {
		struct object object = {.start = NULL};

		find_object(ts_lookup_address(&cursor), &object);
		struct ts_rule rule = find_rule(&object, ts_lookup_address(&cursor));
		struct ts_cursor caller;

		if (cursor.registers[TS_SP] > sp)
			addresses[count++] = cursor.pc;
		int end = ts_step(&cursor, &rule, &caller);

		if (end != TS_CONTINUE)
			return end == TS_END_ROOT ? count : 0;
		cursor = caller;
	}
	return 0;
}

struct new_walk {
	struct ts_cursor start;
	u64 sp, key;
	const struct local_stack *found;
};

static RARE void walk_and_keep(void *data)
{
	struct new_walk *wanted = data;
	struct kept_walk **bucket = &buckets[wanted->key % BUCKETS];
	u64 addresses[MOST_FRAMES];
	struct reads reads;

	reads.count = 0, reads.readable_page = 0, noted = &reads;
	u32 count = unwind(wanted->start, wanted->sp, addresses);
	struct kept_walk *walk = allocate(sizeof(*walk) + reads.count * sizeof(struct read) + count * sizeof(u64));

	noted = NULL;
	if (!walk)
		return;
	u64 *kept = (u64 *)&walk->reads[reads.count];

	walk->key = wanted->key, walk->read_count = reads.count;
	walk->stack = (struct local_stack){0, kept, count};
	for (u32 index = 0; index < reads.count; index++)
		walk->reads[index] = reads.each[index];
	for (u32 index = 0; index < count; index++)
		walk->stack.hash = mix(walk->stack.hash, kept[index] = addresses[index]);
	do
		walk->next = LOAD(*bucket);
	while (!CLAIM(*bucket, walk->next, walk));
	wanted->found = &walk->stack;
}

/*
 * Compares the words that a walk read. It goes in the walk's order, so it reads no word that a new
 * walk would not.
 */
static inline READS_FRAMES bool is_unchanged(const struct kept_walk *walk)
{
	for (const struct read *read = walk->reads; read < walk->reads + walk->read_count; read++)
		if (*read->place != read->value)
			return false;
	return true;
}

__attribute__((noinline)) const struct local_stack *local_stack_above(u64 sp, u64 site)
{
	struct new_walk wanted;
	struct ts_cursor *start = &wanted.start;

	/* This saves the callers' registers, so that a walk takes nothing but from memory. */
	__builtin_unwind_init();
	capture_registers(start, 1 << TS_SP | 1 << TS_FP);
	u64 key = mix(mix(start->registers[TS_SP], LOAD(cache_epoch)), mix(sp, site));
	const struct kept_walk *walk = LOAD(buckets[key % BUCKETS]);

	for (u32 tries = 0; walk && tries < MOST_COMPARED; tries++, walk = walk->next)
		if (walk->key == key && is_unchanged(walk))
			return &walk->stack;
	wanted.sp = sp, wanted.key = key, wanted.found = NULL;
	if (LOAD(bytes_used) < WALK_BYTES)
		run_on_private_stack(walk_and_keep, &wanted);
	return wanted.found;
}
