/* Writes a file and reads it back, in blocks from the heap. Each of the three saves leaks 1000 bytes. */
#include "burn.h"
#include <TAU.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile leaked;

KEEP void save(int file)
{
	char *block = malloc(1 << 20);

	memset(block, 1, 1 << 20);
	BURN(0.03);
	for (int part = 0; part < 16; part++)
		if (write(file, block + (part << 16), 1 << 16) != 1 << 16)
			exit(1);
	leaked = malloc(1000);
	free(block);
}

KEEP void restore(int file)
{
	char *block = calloc(1, 4096);

	lseek(file, 0, SEEK_SET);
	while (read(file, block, 4096) > 0)
		;
	BURN(0.03);
	free(block);
}

int main(void)
{
	int file = open("state.bin", O_RDWR | O_CREAT | O_TRUNC, 0644);

	for (int step = 0; step < 3; step++) {
		TAU_START("save");
		save(file);
		TAU_STOP("save");
		usleep(400000);
	}
	TAU_START("restore");
	restore(file);
	TAU_STOP("restore");
	close(file);
}
