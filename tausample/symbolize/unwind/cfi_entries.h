/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reads single entries of .eh_frame or .debug_frame (DWARF 5, section 6.4), and runs their
 * instructions. No byte of the input is trusted. It calls no C library, because the runtime compiles
 * it too (runtime/unwind/rules.c). A CIE holds what several FDEs share; an FDE covers one function.
 */
#pragma once

#include <stdbool.h>

#include "cfi.h"

#define MAX_REMEMBERED 32
/* A CIE is read again for its entries, so a huge one would make the work quadratic. */
#define MAX_CIE_BYTES 1024

struct reader {
	const u8 *at, *end;
	bool failed;
};

struct frame_state {
	struct ts_rule rule;
	/* DWARF forbids changing an expression's register or offset. Assembly does, and libgcc copes. */
	s32 cfa_offset; /* the last outside an expression */
	bool is_cfa_expression;
};

struct cie {
	u64 code_alignment;
	s64 data_alignment;
	u8 pointer_encoding;
	bool has_augmentation_data, is_signal_frame;
	struct frame_state initial;
};

/* The state of one entry's instructions. */
struct machine {
	const struct cie *cie;
	struct frame_state state, remembered[MAX_REMEMBERED];
	u32 remembered_count;
	u64 address;
};

static struct reader take(struct reader *from, u64 size)
{
	if (size > (u64)(from->end - from->at)) {
		from->failed = true;
		from->at = from->end;
		return (struct reader){from->end, from->end, true};
	}
	from->at += size;
	return (struct reader){from->at - size, from->at, false};
}

/* Reads a little-endian number of 1, 2, 4 or 8 bytes. */
static u64 fixed(struct reader *from, u32 size)
{
	struct reader bytes = take(from, size);
	u64 value = 0;

	if (bytes.failed)
		return 0;
	/* With a constant size, the compiler makes a load and no call. */
	switch (size) {
	case 1: return *bytes.at;
	case 2: __builtin_memcpy(&value, bytes.at, 2); break;
	case 4: __builtin_memcpy(&value, bytes.at, 4); break;
	default: __builtin_memcpy(&value, bytes.at, 8);
	}
	return value;
}

static u64 leb(struct reader *from, bool is_signed)
{
	u64 value = 0;

	for (u32 shift = 0; shift < 64; shift += 7) {
		u64 byte = fixed(from, 1);

		value |= (byte & 0x7f) << shift;
		if (byte & 0x80)
			continue;
		if (is_signed && byte & 0x40 && shift < 57)
			value |= ~0ULL << (shift + 7);
		return value;
	}
	from->failed = true;
	return 0;
}

static u64 uleb(struct reader *from)
{
	return leb(from, false);
}

static u64 sleb(struct reader *from)
{
	return leb(from, true);
}

static u64 pointer(const struct ts_cfi_section *section, struct reader *from, u8 encoding)
{
	u64 base = 0;

	if ((encoding & 0x70) == 0x10)
		base = section->address + (u64)(from->at - section->data);
	switch (encoding & 0x0f) {
	case 0x0: case 0x4: case 0xc: return base + fixed(from, 8);
	case 0x1: return base + uleb(from);
	case 0x2: return base + fixed(from, 2);
	case 0x3: return base + fixed(from, 4);
	case 0x9: return base + sleb(from);
	case 0xa: return base + (u64)(short)fixed(from, 2);
	case 0xb: return base + (u64)(s32)fixed(from, 4);
	}
	from->failed = true;
	return 0;
}

static bool fits(u64 value)
{
	return (s64)value == (s32)value;
}

static bool skip_prefix(struct reader *from, const char *bytes, u64 size)
{
	if ((u64)(from->end - from->at) < size)
		return false;
	for (u64 index = 0; index < size; index++)
		if (from->at[index] != (u8)bytes[index])
			return false;
	from->at += size;
	return true;
}
#define SKIP(from, bytes) skip_prefix(from, bytes, sizeof(bytes) - 1)

static bool finished(const struct reader *from)
{
	return from->at == from->end && !from->failed;
}

static void set_cfa(struct ts_rule *rule, u64 reg, u64 offset)
{
	rule->kind = reg < TS_REGISTERS && fits(offset) ? TS_RULE_OFFSET : TS_RULE_NONE;
	rule->cfa_register = reg < TS_REGISTERS ? reg : TS_REGISTERS;
	rule->cfa_offset = (s32)offset;
	rule->cfa_extra = 0;
}

static void define_cfa(struct frame_state *state, u64 reg, u64 offset)
{
	set_cfa(&state->rule, reg, offset);
	state->cfa_offset = (s32)offset;
	state->is_cfa_expression = false;
}

static void define_cfa_offset(struct frame_state *state, u64 offset)
{
	if (!state->is_cfa_expression)
		set_cfa(&state->rule, state->rule.cfa_register, offset);
	state->cfa_offset = (s32)offset;
}

/*
 * Reads a CFA expression in one of the forms that compilers and linkers write. Any other leaves the
 * rule empty.
 */
static void set_cfa_expression(struct ts_rule *rule, struct reader code)
{
	u64 reg = fixed(&code, 1) - 0x70; /* DW_OP_breg0 */
	u64 extra = 0;
	u8 kind = TS_RULE_OFFSET;

	set_cfa(rule, reg, sleb(&code));
	if (SKIP(&code, "\x06")) { /* deref, then perhaps plus_uconst */
		kind = TS_RULE_LOAD;
		extra = SKIP(&code, "\x23") ? uleb(&code) : 0;
	} else if (SKIP(&code, "\x80\x00\x3f\x1a")) { /* ((pc & 15) >= N) << 3, added */
		extra = fixed(&code, 1) - 0x30;
		kind = SKIP(&code, "\x2a\x33\x24\x22") ? TS_RULE_PLT : TS_RULE_NONE;
	}
	if (rule->kind != TS_RULE_NONE)
		rule->kind = finished(&code) && fits(extra) ? kind : TS_RULE_NONE;
	rule->cfa_extra = (s32)extra;
}

static int column_of(u64 reg)
{
	for (u32 column = 0; column < TS_COLUMNS; column++)
		if (ts_column_register(column) == reg)
			return (int)column;
	return -1;
}

static void set_saved(struct ts_rule *rule, u64 reg, u8 how, u64 argument, u64 offset)
{
	int column = column_of(reg);

	if (column < 0)
		return;
	/* Only an explicit "undefined" may mean a root, so what cannot be held becomes SAME. */
	if (argument > 15 || !fits(offset)) {
		how = column == TS_RETURN_COLUMN ? TS_SAME : TS_UNDEFINED;
		argument = offset = 0;
	}
	rule->how[column] = (u8)(how | argument << 4);
	rule->offset[column] = (s32)offset;
}

static void set_saved_expression(struct ts_rule *rule, u64 reg, struct reader code)
{
	u64 argument, offset;
	u8 how = TS_AT_REGISTER;

	if (SKIP(&code, "\x38\x1c\x0d")) { /* Intel's compilers: ((CFA - 8) & mask) + offset */
		how = TS_AT_ALIGNED_CFA;
		argument = (u64)__builtin_ctzll(fixed(&code, 4) | 1ULL << 32);
		code.failed |= !SKIP(&code, "\x1a\x0d");
		offset = (u64)(s32)fixed(&code, 4);
		code.failed |= !SKIP(&code, "\x22");
	} else {
		SKIP(&code, "\x13"); /* libmvec first drops the CFA from the stack */
		argument = fixed(&code, 1) - 0x70;
		offset = sleb(&code);
	}
	set_saved(rule, reg, how, finished(&code) ? argument : ~0ULL, offset);
}

static void restore(struct machine *machine, u64 reg)
{
	int column = column_of(reg);

	if (column >= 0) {
		machine->state.rule.how[column] = machine->cie->initial.rule.how[column];
		machine->state.rule.offset[column] = machine->cie->initial.rule.offset[column];
	}
}

/* Runs an instruction whose first operand is a register. */
static void run_register_instruction(struct machine *machine, u8 opcode, struct reader *code)
{
	struct frame_state *state = &machine->state;
	struct ts_rule *rule = &state->rule;
	u64 scale = (u64)machine->cie->data_alignment, reg = uleb(code);

	switch (opcode) {
	case 0x05: set_saved(rule, reg, TS_AT_CFA, 0, uleb(code) * scale); break;
	case 0x06: restore(machine, reg); break;
	case 0x07: set_saved(rule, reg, TS_UNDEFINED, 0, 0); break;
	case 0x08: set_saved(rule, reg, TS_SAME, 0, 0); break;
	case 0x09: set_saved(rule, reg, TS_IN_REGISTER, uleb(code), 0); break;
	case 0x0c: define_cfa(state, reg, uleb(code)); break;
	case 0x0d: define_cfa(state, reg, (u64)state->cfa_offset); break;
	case 0x10: set_saved_expression(rule, reg, take(code, uleb(code))); break;
	case 0x11: set_saved(rule, reg, TS_AT_CFA, 0, sleb(code) * scale); break;
	case 0x12: define_cfa(state, reg, sleb(code) * scale); break;
	case 0x14: set_saved(rule, reg, TS_IS_CFA, 0, uleb(code) * scale); break;
	case 0x15: set_saved(rule, reg, TS_IS_CFA, 0, sleb(code) * scale); break;
	case 0x16: /* val_expression */
		take(code, uleb(code));
		set_saved(rule, reg, TS_UNDEFINED, ~0ULL, 0);
		break;
	case 0x2f: set_saved(rule, reg, TS_AT_CFA, 0, -uleb(code) * scale); break;
	default: code->failed = true;
	}
}

/* Runs one instruction and returns the address that the next row starts at. */
static u64 run_instruction(const struct ts_cfi_section *section, struct machine *machine,
			   struct reader *code)
{
	const struct cie *cie = machine->cie;
	struct frame_state *state = &machine->state;
	struct ts_rule *rule = &state->rule;
	u8 opcode = (u8)fixed(code, 1), operand = opcode & 0x3f;
	u64 scale = (u64)cie->data_alignment;

	switch (opcode & 0xc0 ? opcode & 0xc0 : opcode) {
	case 0x40: return machine->address + operand * cie->code_alignment;
	case 0x80: set_saved(rule, operand, TS_AT_CFA, 0, uleb(code) * scale); break;
	case 0xc0: restore(machine, operand); break;
	case 0x00: break;
	case 0x01: return pointer(section, code, cie->pointer_encoding);
	case 0x02: case 0x03: case 0x04:
		return machine->address + fixed(code, 1u << (opcode - 2)) * cie->code_alignment;
	case 0x0a:
		if (machine->remembered_count == MAX_REMEMBERED)
			code->failed = true;
		else
			machine->remembered[machine->remembered_count++] = *state;
		break;
	case 0x0b:
		if (!machine->remembered_count)
			code->failed = true;
		else
			*state = machine->remembered[--machine->remembered_count];
		break;
	case 0x0e: define_cfa_offset(state, uleb(code)); break;
	case 0x0f:
		set_cfa_expression(rule, take(code, uleb(code)));
		state->is_cfa_expression = true;
		break;
	case 0x13: define_cfa_offset(state, sleb(code) * scale); break;
	case 0x2e: uleb(code); break; /* GNU_args_size matters only to exceptions */
	default: run_register_instruction(machine, opcode, code);
	}
	return machine->address;
}

static bool reads_signal_context(const struct ts_rule *rule)
{
	if (rule->cfa_register != TS_SP)
		return false;
	if (rule->kind == TS_RULE_LOAD)
		return rule->cfa_offset == TS_SIGNAL_SP;
	return rule->kind == TS_RULE_OFFSET && rule->how[TS_RETURN_COLUMN] == TS_AT_CFA &&
	       (s64)rule->cfa_offset + rule->offset[TS_RETURN_COLUMN] == TS_SIGNAL_PC;
}

/* Splits off the next CIE or FDE. For an FDE, `cie_offset` is its CIE's; for a CIE, ~0. */
static struct reader next_record(const struct ts_cfi_section *section, struct reader *from, u64 *cie_offset)
{
	u64 length = fixed(from, 4);
	bool is_64_bit = length == 0xffffffff, is_debug = section->is_debug_frame;
	struct reader record = take(from, is_64_bit ? fixed(from, 8) : length);
	u64 position = (u64)(record.at - section->data);
	u64 id = fixed(&record, is_64_bit && is_debug ? 8 : 4);

	if (is_debug)
		*cie_offset = !is_64_bit && id == 0xffffffff ? ~0ULL : id;
	else
		*cie_offset = id ? position - id : ~0ULL;
	return record;
}

static void read_augmentation(const struct ts_cfi_section *section, struct reader letters,
			      struct reader *record, struct cie *cie)
{
	cie->has_augmentation_data = SKIP(&letters, "z");
	if (!cie->has_augmentation_data) {
		cie->is_signal_frame = SKIP(&letters, "S"); /* as assemblers write .debug_frame */
		record->failed |= !finished(&letters);
		return;
	}
	struct reader data = take(record, uleb(record));

	while (letters.at < letters.end) {
		switch (*letters.at++) {
		case 'R': cie->pointer_encoding = (u8)fixed(&data, 1); break;
		case 'L': fixed(&data, 1); break;
		case 'P': pointer(section, &data, (u8)fixed(&data, 1)); break;
		case 'S': cie->is_signal_frame = true; break;
		}
	}
	record->failed |= data.failed;
}

static bool read_cie(const struct ts_cfi_section *section, u64 offset, struct cie *cie)
{
	struct reader all = {section->data, section->data + section->size, false};
	u64 marker;

	take(&all, offset);
	struct reader record = next_record(section, &all, &marker);

	if (record.failed || marker != ~0ULL || record.end - record.at > MAX_CIE_BYTES)
		return false;
	*cie = (struct cie){0};
	u64 version = fixed(&record, 1);
	struct reader letters = {record.at, record.at, false};

	while (fixed(&record, 1))
		letters.end++;
	if (version >= 4)
		record.failed |= fixed(&record, 2) != 8; /* 8-byte addresses, no segments */
	cie->code_alignment = uleb(&record);
	cie->data_alignment = (s64)sleb(&record);
	u64 return_register = version == 1 ? fixed(&record, 1) : uleb(&record);

	read_augmentation(section, letters, &record, cie);

	struct machine machine = {.cie = cie};

	while (record.at < record.end && !record.failed)
		run_instruction(section, &machine, &record);
	cie->initial = machine.state;
	return !record.failed && return_register == TS_RETURN_ADDRESS;
}
