/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds where an interpreter's evaluation loop keeps its pointer into the bytecode, at any address in
 * the loop's machine code. That is the compiler's choice, and differs from one handler to the next.
 *
 * Every handler ends in a dispatch: it loads the next opcode through that pointer, and jumps by it.
 * So the code is followed up to the nearest dispatch, with each value described by where it was at
 * the start.
 */
#pragma once

#include "x86_64_decoding.h"

#define MOST_PATHS 48
#define MOST_STEPS 1500
#define MOST_STORES 12
/* No instruction of bytecode is longer, with its cache. */
#define FARTHEST_OPCODE 64
#define CODE_WINDOW_BYTES 512

enum value_kind {
	UNKNOWN_VALUE,
	IN_REGISTER, /* what `reg` held at the start, plus `added` */
	IN_SLOT,     /* what the stack held at the start at `reg` + `offset`, plus `added` */
};

struct value {
	u8 kind, reg;
	bool is_opcode; /* it derives from the bytes at that address, and is not the address itself */
	s32 offset, added;
};

/* One way through the code, with the values at its end. */
struct path {
	u64 pc;
	struct value registers[TS_REGISTERS];
	struct {
		struct value slot, value;
	} stores[MOST_STORES];
	u32 store_count;
};

struct dispatch_search {
	/* Fills `code` with CODE_WINDOW_BYTES from an address. False if that is outside the loop. */
	bool (*read)(const void *context, u64 address, u8 *code);
	const void *context;
	bool has_frame_pointer;
	struct path paths[MOST_PATHS];
	u32 path_count;
	u64 window_start;
	u8 window[CODE_WINDOW_BYTES];
};

enum path_state { PATH_GOES_ON, PATH_ENDS, PATH_DISPATCHES };

static inline struct value value_in(const struct path *path, u8 reg)
{
	return reg == NO_REGISTER ? (struct value){0} : path->registers[reg];
}

/* Returns the address of an instruction's memory operand, or the opcode that it derives from. */
static inline struct value operand_address(const struct path *path, const struct instruction *each)
{
	struct value base = value_in(path, each->base), index = value_in(path, each->index);

	if (index.is_opcode || base.is_opcode)
		return index.is_opcode ? index : base;
	base.added += each->displacement;
	return each->index == NO_REGISTER ? base : (struct value){0};
}

static inline bool is_on_stack(const struct dispatch_search *search, struct value address)
{
	return address.kind == IN_REGISTER && !address.is_opcode &&
	       (address.reg == TS_SP || (address.reg == TS_FP && search->has_frame_pointer));
}

/* Returns the index of the path's store to a slot; `store_count` if there is none. */
static inline u32 store_to(const struct path *path, struct value slot)
{
	u32 i = 0;

	while (i < path->store_count &&
	       (path->stores[i].slot.reg != slot.reg || path->stores[i].slot.added != slot.added))
		i++;
	return i;
}

static inline struct value second_operand(const struct dispatch_search *search, const struct path *path,
					  const struct instruction *each)
{
	if (!each->is_memory)
		return value_in(path, each->base);
	struct value address = operand_address(path, each);

	if (!is_on_stack(search, address))
		return address.is_opcode ? address : (struct value){0}; /* a table's entry for the opcode */
	u32 i = store_to(path, address);

	if (i < path->store_count)
		return path->stores[i].value;
	return (struct value){.kind = IN_SLOT, .reg = address.reg, .offset = address.added};
}

static inline enum path_state set_second_operand(const struct dispatch_search *search, struct path *path,
						 const struct instruction *each, struct value value)
{
	struct value address = operand_address(path, each);

	if (!each->is_memory) {
		path->registers[each->base] = value;
	} else if (is_on_stack(search, address)) {
		u32 i = store_to(path, address);

		if (i == MOST_STORES)
			return PATH_ENDS;
		path->store_count += i == path->store_count;
		path->stores[i].slot = address;
		path->stores[i].value = value;
	}
	return PATH_GOES_ON;
}

/* Returns a value after a move of fewer than 64 bits, which no address survives. */
static inline struct value narrowed(struct value value)
{
	return value.is_opcode ? value : (struct value){0};
}

static inline struct value sum_of(struct value first, struct value second)
{
	return first.is_opcode ? first : narrowed(second);
}

static inline struct value zero_extended(const struct dispatch_search *search, const struct path *path,
					 const struct instruction *each)
{
	struct value address = operand_address(path, each);

	if (!each->is_memory || is_on_stack(search, address))
		return narrowed(second_operand(search, path, each));
	address.is_opcode = address.kind != UNKNOWN_VALUE;
	return address;
}

static inline enum path_state branch(struct dispatch_search *search, struct path *path, s64 distance)
{
	/* Both ways join the queue, so that the dispatch with the fewest branches before it is found. */
	for (u32 is_taken = 0; is_taken < 2; is_taken++) {
		u64 pc = path->pc + (is_taken ? (u64)distance : 0);
		bool is_new = search->path_count < MOST_PATHS;

		for (u32 i = 0; is_new && i < search->path_count; i++)
			is_new = search->paths[i].pc != pc;
		if (is_new) {
			search->paths[search->path_count] = *path;
			search->paths[search->path_count++].pc = pc;
		}
	}
	return PATH_ENDS;
}

/*
 * Applies an instruction to a path. Only those that can make the pointer or use an opcode have an
 * effect here: the results of others never reach a dispatch.
 */
static inline enum path_state apply(struct dispatch_search *search, struct path *path,
				    const struct instruction *each, struct value *fetched)
{
	struct value second = second_operand(search, path, each), *registers = path->registers;

	switch (each->opcode) {
	case 0x01: /* add, to the second operand */
	case 0x08: /* or, with which a flag for tracing joins the opcode */
	case 0x09:
	case 0x29: /* sub */
		return set_second_operand(search, path, each, sum_of(second, registers[each->reg]));
	case 0x03: /* add, to the first */
	case 0x0a: /* or */
	case 0x0b:
	case 0x2b: /* sub */
		registers[each->reg] = sum_of(registers[each->reg], second);
		break;
	case 0x18: /* sbb and setcc make a flag, such as that of a DTrace semaphore, which is loaded like an opcode */
	case 0x19:
	case ESCAPED + 0x90 ... ESCAPED + 0x9f:
		return set_second_operand(search, path, each, (struct value){0});
	case 0x50 ... 0x57: /* push */
	case 0x68:
	case 0x6a:
		registers[TS_SP].added -= 8;
		break;
	case 0x58 ... 0x5f: /* pop */
		registers[TS_SP].added += 8;
		registers[each->reg] = (struct value){0};
		break;
	case 0x63: /* movsxd */
		registers[each->reg] = narrowed(second);
		break;
	case 0x70 ... 0x7f:
	case ESCAPED + 0x80 ... ESCAPED + 0x8f:
		return branch(search, path, each->immediate);
	case 0x81:
	case 0x83:
		if (second.is_opcode || (each->extension != 0 && each->extension != 5))
			break;
		second.added += (s32)(each->extension ? -each->immediate : each->immediate); /* sub or add */
		return set_second_operand(search, path, each, second);
	case 0x89: /* mov, to the second operand */
		second = registers[each->reg];
		return set_second_operand(search, path, each, each->is_wide ? second : narrowed(second));
	case 0x8b: /* mov, to the first */
		registers[each->reg] = each->is_wide ? second : narrowed(second);
		break;
	case 0x8d: /* lea */
		registers[each->reg] = operand_address(path, each);
		break;
	case 0xb8 ... 0xbf: /* mov of a constant */
		registers[each->reg] = (struct value){0};
		break;
	case 0xc2: /* ret */
	case 0xc3:
		return PATH_ENDS;
	case 0xe8: /* call */
		registers[TS_RAX] = (struct value){0};
		break;
	case 0xe9: /* jmp */
	case 0xeb:
		path->pc += (u64)each->immediate;
		break;
	case 0xff:
		if (each->extension == 2) /* call */
			registers[TS_RAX] = (struct value){0};
		if (each->extension == 6) /* push */
			registers[TS_SP].added -= 8;
		if (each->extension != 4) /* jmp */
			break;
		*fetched = second;
		return second.is_opcode && second.added >= -FARTHEST_OPCODE && second.added <= FARTHEST_OPCODE
			       ? PATH_DISPATCHES : PATH_ENDS;
	case ESCAPED + 0xb6: /* movzx */
	case ESCAPED + 0xb7:
		registers[each->reg] = zero_extended(search, path, each);
		break;
	}
	return PATH_GOES_ON;
}

static inline bool next_instruction(struct dispatch_search *search, u64 pc, struct instruction *found)
{
	if (pc - search->window_start > CODE_WINDOW_BYTES - DECODING_ROOM) {
		if (!search->read(search->context, pc, search->window))
			return false;
		search->window_start = pc;
	}
	return decode(search->window + (pc - search->window_start), found);
}

/* Returns the address of the next opcode, in terms of the registers and the stack at `pc`. */
static inline struct value find_next_opcode(struct dispatch_search *search, u64 pc)
{
	u32 steps = 0;

	search->paths[0] = (struct path){.pc = pc};
	for (u8 reg = 0; reg < TS_REGISTERS; reg++)
		search->paths[0].registers[reg] = (struct value){.kind = IN_REGISTER, .reg = reg};
	search->path_count = 1;
	search->window_start = pc + 1;
	for (u32 i = 0; i < search->path_count; i++) {
		struct path path = search->paths[i];
		enum path_state state = PATH_GOES_ON;
		struct instruction each;
		struct value fetched;

		while (state == PATH_GOES_ON && steps++ < MOST_STEPS && next_instruction(search, path.pc, &each)) {
			path.pc += each.length;
			state = apply(search, &path, &each, &fetched);
		}
		if (state == PATH_DISPATCHES)
			return fetched;
	}
	return (struct value){0};
}
