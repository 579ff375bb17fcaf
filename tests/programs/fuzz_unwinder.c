/* Parses damaged copies of an .eh_frame, and walks random stacks with what comes out. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cfi.h"
#include "walk.h"

enum { CODE_END = 0x80000, STACK = 0x7000000, WORDS = 256 };

static u64 any_word(void)
{
	return rand() % 3 ? (u64)rand() % CODE_END : STACK + 8 * (u64)(rand() % (2 * WORDS));
}

static u32 walk_randomly(const struct ts_cfi *cfi, int fd)
{
	static struct ts_walk walk;
	struct ts_row *rows = malloc(cfi->row_count * sizeof(*rows));
	u64 *stack = malloc(8 * WORDS);
	struct ts_region region = {0, CODE_END, 0, 0, rows, cfi->rules, cfi->row_count, fd, TS_REGION_READ};
	u32 frames = 0;

	for (u64 i = 0; i < cfi->row_count; i++)
		rows[i] = (struct ts_row){cfi->rows[i].address, rand() % 8 ? cfi->rows[i].rule : 0};
	for (int round = 0; round < 3; round++) {
		walk = (struct ts_walk){.stack = (u8 *)stack, .stack_size = 8 * WORDS - rand() % 9,
					.regions = &region, .region_count = 1, .stack_is_cut = round % 2};
		for (int i = 0; i < WORDS; i++)
			walk.cursor.registers[i % TS_REGISTERS] = stack[i] = any_word();
		walk.cursor.registers[TS_SP] = STACK;
		walk.cursor.pc = rand() % CODE_END;
		walk.cursor.known = 0xffff;
		ts_walk(&walk);
		frames += walk.depth;
	}
	free(rows);
	free(stack);
	return frames;
}

int main(int argc, char **argv)
{
	int fd = open(argv[1], O_RDONLY);
	u64 damaged = 0, frames = 0;

	for (int round = 0; round < 600; round++) {
		u64 size = 1 + rand() % atol(argv[3]);
		u8 *data = malloc(size);
		struct ts_cfi cfi;

		if (pread(fd, data, size, atol(argv[2])) != (long)size)
			return 1;
		for (int flips = rand() % 200; flips; flips--)
			data[rand() % (rand() % 50 ? size : size < 32 ? size : 32)] = rand();
		ts_parse_cfi(&(struct ts_cfi_section){data, size, atol(argv[4]), 0, CODE_END, round % 10 == 0}, &cfi);
		damaged += cfi.damaged;
		frames += walk_randomly(&cfi, fd);
		ts_free_cfi(&cfi);
		free(data);
	}
	printf("%llu %llu\n", damaged, frames);
}
