/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * One step from a frame to its caller. BPF, walk.c and the runtime's two walkers all compile this,
 * so they cannot drift apart; the fast paths in BPF and in the runtime bypass it for the simplest
 * rules.
 * The includer defines TS_STEP_FUNCTION (linkage) and ts_read(), which is nonzero on failure.
 */
#pragma once

#include "rule.h"

static inline u64 ts_lookup_address(const struct ts_cursor *cursor)
{
	/* A call can be a function's last instruction, so a return address may lie past it. */
	return cursor->pc - !cursor->exact;
}

static inline u64 ts_frame_of(const struct ts_cursor *cursor)
{
	return (ts_lookup_address(cursor) & ~TS_GUESSED) | (u64)(cursor->guessed & 1) << 63;
}

static inline int ts_register_value(const struct ts_cursor *cursor, u32 reg, u64 *value)
{
	reg &= TS_REGISTERS - 1;
	if (!(cursor->known >> reg & 1))
		return -1;
	*value = cursor->registers[reg];
	return cursor->in_memory >> reg & 1 ? ts_read(*value, value) : 0;
}

/* Restores one column of `rule` into `caller`. The null checks are for the BPF verifier. */
TS_STEP_FUNCTION int ts_restore(const struct ts_cursor *cursor, const struct ts_rule *rule,
				u32 column, u64 cfa, struct ts_cursor *caller)
{
	if (!cursor || !rule || !caller)
		return -1;
	column &= TS_COLUMNS - 1;
	u32 how = rule->how[column] & 15, argument = rule->how[column] >> 4;
	s64 offset = rule->offset[column];
	u64 value = cfa;
	int in_memory = how != TS_IN_REGISTER && how != TS_IS_CFA, failed = 0;

	if (how == TS_AT_REGISTER || how == TS_IN_REGISTER)
		failed = ts_register_value(cursor, argument, &value);
	else if (how == TS_AT_ALIGNED_CFA)
		value = (cfa - 8) >> argument << argument;
	else if (how == TS_UNDEFINED || how == TS_SAME)
		failed = 1;
	value += offset;

	if (column == TS_RETURN_COLUMN || column == TS_SP_COLUMN) {
		if (failed || (in_memory && ts_read(value, &value)))
			return -1;
		if (column == TS_SP_COLUMN)
			caller->registers[TS_SP] = value;
		else
			caller->pc = value;
		return 0;
	}
	/* gcc's epilogues keep the rule of a register that they have popped. */
	if (!failed && how == TS_AT_CFA && value < cursor->registers[TS_SP])
		return 0;
	u32 reg = ts_column_register(column) & (TS_REGISTERS - 1);
	caller->registers[reg] = value;
	caller->known = (caller->known & ~(1 << reg)) | !failed << reg;
	caller->in_memory = (caller->in_memory & ~(1 << reg)) | in_memory << reg;
	return 0;
}

static inline int ts_leave_signal_frame(const struct ts_cursor *cursor, struct ts_cursor *caller)
{
	u64 context = cursor->registers[TS_SP];

	for (u32 reg = 0; reg < TS_REGISTERS; reg++)
		caller->registers[reg] = context + ts_signal_offset(reg);
	caller->known = 0xffff;
	caller->in_memory = 0xffff & ~(1 << TS_SP);
	caller->exact = 1;
	if (ts_read(context + TS_SIGNAL_SP, &caller->registers[TS_SP]) ||
	    ts_read(context + TS_SIGNAL_PC, &caller->pc))
		return TS_END_BAD_FRAME;
	return TS_CONTINUE;
}

/* Fills `caller` and returns TS_CONTINUE, or returns why the walk ends here. */
TS_STEP_FUNCTION int ts_step(const struct ts_cursor *cursor, const struct ts_rule *rule,
			     struct ts_cursor *caller)
{
	u64 cfa = 0;

	if (!cursor || !rule || !caller || rule->kind == TS_RULE_NONE)
		return TS_END_NO_RULE;
	if (rule->kind == TS_RULE_ROOT)
		return TS_END_ROOT;
	*caller = *cursor;
	caller->guessed = rule->guessed;
	if (rule->kind == TS_RULE_SIGNAL)
		return ts_leave_signal_frame(cursor, caller);

	if (ts_register_value(cursor, rule->cfa_register, &cfa))
		return TS_END_BAD_FRAME;
	cfa += rule->cfa_offset;
	if (rule->kind == TS_RULE_LOAD) {
		if (ts_read(cfa, &cfa))
			return TS_END_BAD_FRAME;
		cfa += rule->cfa_extra;
	} else if (rule->kind == TS_RULE_PLT && (s32)(cursor->pc & 15) >= rule->cfa_extra) {
		cfa += 8;
	}

	caller->registers[TS_SP] = cfa;
	caller->known &= TS_CALLEE_SAVED;
	caller->exact = 0;
	for (u32 column = 0; column < TS_COLUMNS; column++) {
		if (rule->how[column] == TS_SAME && column != TS_RETURN_COLUMN)
			continue;
		if (ts_restore(cursor, rule, column, cfa, caller))
			return TS_END_BAD_FRAME;
	}
	if (!caller->pc ||
	    (caller->pc == cursor->pc && caller->registers[TS_SP] == cursor->registers[TS_SP]))
		return TS_END_BAD_FRAME;
	return TS_CONTINUE;
}
