/* SPDX-License-Identifier: BSD-3-Clause */
/* How --memory joins the runtime. */
#include "heap.h"

#include "../core/features.h"

struct ts_heap *heap_section;

static void attach(void *section)
{
	heap_section = section;
	if (section)
		protect_table_room(section);
}

/* Tells BPF where the bytes in use are counted, which BPF reads at the edges of uprobe timers. */
static void publish_to_bpf(const struct thread *thread)
{
	u32 index = thread->slot->process_slot;

	if (process_heap() && index && index < process.settings.slot_count) {
		process.slots[index].edge_gauge = (u64)&process_heap()->in_use;
		STORE(process.slots[index].image, process.settings.image);
	}
}

const struct feature heap_feature = {
	.letter = TS_HEAP,
	.attach = attach,
	.on_new_thread = publish_to_bpf,
	.on_timer_edge = note_heap_at_edge,
	.family = allocator_family,
	.on_redirected = redirect_loaders_allocator,
	.on_program_start = hook_sanitizer,
	.on_unload = forget_rules,
};
