/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-3-Clause) */
/*
 * Gives a new process its interpreter if its executable is a known one, so that its first moments do not
 * wait for the collector. What the collector publishes later replaces that.
 */
#pragma once

#include "../unwind.h"
#include "walk.h"

/* The loader puts no library this low. A slot that it has yet to relocate holds such a value. */
#define LOWEST_LIBRARY (1ULL << 32)

MAP(ts_python_programs, HASH, struct ts_program_file, struct ts_python_program, 256, BPF_F_NO_PREALLOC);

INLINE const struct ts_python_program *python_program_of(const struct mm_struct *memory)
{
	const struct file *file = KERNEL_READ(memory, exe_file);
	const struct inode *inode = KERNEL_READ(file, f_inode);
	struct ts_program_file key = {KERNEL_READ(inode, i_ino), KERNEL_READ(inode, i_size)};

	return bpf_map_lookup_elem(&ts_python_programs, &key);
}

/* Returns the run-time address of a program's `origin`, or 0 if the loader has not bound it yet. */
INLINE u64 find_origin(const struct ts_python_program *program, const struct mm_struct *memory)
{
	u64 start = KERNEL_READ(memory, start_code), bound = 0;

	if (!program->slot)
		return start;
	bpf_probe_read_user(&bound, sizeof(bound), start + program->slot);
	/* With lazy binding the slot points into the executable at first. */
	return bound < LOWEST_LIBRARY || bound - start < KERNEL_READ(memory, end_code) - start ? 0 : bound;
}

/* Sets up the running process's interpreter. Leaves `may_be_python` set if that has to be tried again. */
GLOBAL int ts_recognise_python(void)
{
	const struct task_struct *task = (void *)bpf_get_current_task();
	const struct mm_struct *memory = KERNEL_READ(task, mm);
	const struct ts_python_program *program = python_program_of(memory);
	struct tracee *tracee = tracee_of(task);

	if (!tracee)
		return 0;
	u64 origin = program ? find_origin(program, memory) : 0;
	u32 image = tracee->image;

	tracee->may_be_python = program && !origin;
	if (!program || !origin)
		return 0;
	u64 bias = origin - program->origin;

	/* Another libpython than the known one has its function elsewhere. */
	if (bias % PAGE_BYTES || bpf_map_update_elem(&ts_python_images, &image, &program->image, BPF_NOEXIST))
		return 0;
	/* The addresses are moved in the map, because a copy would take much of the stack. */
	struct ts_python_image *stored = bpf_map_lookup_elem(&ts_python_images, &image);

	if (!stored)
		return 0;
	stored->code_start = program->image.code_start + bias;
	stored->code_end = program->image.code_end + bias;
	stored->interpreter.code_type = program->image.interpreter.code_type + bias;
	stored->interpreter.runtime = program->image.interpreter.runtime + bias;
	return 0;
}
