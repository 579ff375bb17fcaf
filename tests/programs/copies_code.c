/* Calls `work`, copies its page as the argument says, and calls it again. */
#include "spin.h"

#include <sys/mman.h>
#include <sys/wait.h>

#define PAGE 4096

__attribute__((section("own_page"), aligned(PAGE))) KEEP long work(long number)
{
	return 3 * number + 1;
}
__asm__(".pushsection own_page, \"ax\", @progbits\n.subsection 1\n.balign 4096, 0x90\n.popsection");

static void *copy_to(void *place, int flags)
{
	static char saved[PAGE];

	memcpy(saved, (void *)work, PAGE);
	place = mmap(place, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
	memcpy(place, saved, PAGE);
	mprotect(place, PAGE, PROT_READ | PROT_EXEC);
	return place;
}

int main(int count, char **arguments)
{
	const char *mode = count > 1 ? arguments[1] : "";
	long (*call)(long) = work, first = work(1);

	if (!strcmp(mode, "in_place") || !strcmp(mode, "in_child"))
		copy_to((void *)work, MAP_FIXED);
	else if (!strcmp(mode, "elsewhere"))
		call = copy_to(NULL, 0);
	else if (!strcmp(mode, "own_breakpoint"))
		__asm__ volatile("int3");
	if (!strcmp(mode, "in_child") && fork())
		return wait(NULL) < 0;
	printf("%ld\n", call(first));
	return 0;
}
