/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * The macros and helper declarations that libbpf's headers would give, so that building needs only the
 * compiler's own headers.
 */
#pragma once

#include <linux/bpf.h>

#include "../../symbolize/unwind/rule.h"

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks a global function once, not once for each path that reaches it. */
#define GLOBAL __attribute__((noinline))
#define NULL ((void *)0)
#define ONCE(place) (*(volatile typeof(place) *)&(place))
/* Keeps the compiler from dropping or moving a bounds check that the verifier needs. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

#define MAP_NUMBER(name, number) int(*name)[number]
#define MAP(name, kind, key_type, value_type, entries, flags) \
	struct {                                              \
		MAP_NUMBER(type, BPF_MAP_TYPE_##kind);        \
		MAP_NUMBER(max_entries, entries);             \
		MAP_NUMBER(map_flags, flags);                 \
		MAP_NUMBER(key_size, sizeof(key_type));       \
		MAP_NUMBER(value_size, sizeof(value_type));   \
	} name SECTION(".maps")
#define KEYLESS_MAP(name, kind, size, entries)         \
	struct {                                       \
		MAP_NUMBER(type, BPF_MAP_TYPE_##kind); \
		MAP_NUMBER(max_entries, entries);      \
		MAP_NUMBER(value_size, size);          \
	} name SECTION(".maps")

#define HELPER(result, name, ...) \
	static result (*const bpf_##name)(__VA_ARGS__) = (void *)BPF_FUNC_##name

struct task_struct;

HELPER(void *, map_lookup_elem, void *map, const void *key);
HELPER(long, map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(long, map_delete_elem, void *map, const void *key);
HELPER(long, map_pop_elem, void *map, void *value);
HELPER(u64, ktime_get_ns, void);
HELPER(u32, get_smp_processor_id, void);
HELPER(u64, get_current_task, void);
HELPER(struct task_struct *, get_current_task_btf, void);
HELPER(long, task_pt_regs, struct task_struct *task);
HELPER(long, get_stack, void *context, void *frames, u32 size, u64 flags);
HELPER(long, probe_read_user, void *to, u32 size, u64 from);
HELPER(long, probe_read_kernel, void *to, u32 size, const void *from);
HELPER(long, probe_read_kernel_str, void *to, u32 size, const void *from);
HELPER(long, ringbuf_output, void *ring, const void *data, u64 size, u64 flags);
HELPER(void *, ringbuf_reserve, void *ring, u64 size, u64 flags);
HELPER(void, ringbuf_submit, void *data, u64 flags);
HELPER(u64, ringbuf_query, void *ring, u64 what);
HELPER(u64, get_attach_cookie, void *context);
HELPER(s64, perf_event_read, void *map, u64 index);
HELPER(long, tail_call, void *context, void *programs, u32 index);
HELPER(long, loop, u32 count, void *callback, void *argument, u64 flags);

INLINE void *element(void *array, u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

/*
 * Returns a pointer that the verifier takes for a plain number. It allows no variable offset from a
 * typed pointer.
 */
INLINE const char *as_number(const void *pointer)
{
	bpf_probe_read_kernel(&pointer, sizeof(pointer), &pointer);
	return pointer;
}

INLINE u64 mix(u64 hash, u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}
