/* Replaces code at its own address, as huge-page tools and JIT compilers do, and then runs it.
 *
 *     moves HOW [LIBRARY [wait|forever]]
 *
 * With -DLIBRARY this is the library. Without one, the program moves a section of its own.
 */
#include "spin.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#define PAGE 4096UL
#define MOVED KEEP __attribute__((section("moved")))

MOVED __attribute__((aligned(PAGE))) void relax(long turns)
{
	volatile char frame[200];

	for (frame[0] = 0; turns; turns--) __asm__ volatile("" : "+r"(turns)); /* in relax */
}

MOVED void sweep(long turns)
{
	relax(turns);
	NO_TAIL_CALL;
}

#ifndef LIBRARY
__asm__(".pushsection moved,\"ax\"\n.subsection 1\n.balign 4096\n.popsection");

static char *start;
static size_t size;

static int find_code(struct dl_phdr_info *object, size_t unused, void *function)
{
	for (const ElfW(Phdr) *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++) {
		size_t first = object->dlpi_addr + each->p_vaddr, end = first + each->p_memsz;

		if (each->p_type == PT_LOAD && first <= (size_t)function && (size_t)function < end) {
			start = (char *)(first & -PAGE);
			size = ((end + PAGE - 1) & -PAGE) - (size_t)start;
		}
	}
	return 0;
}

static char *map(void *place, int protection, int fd)
{
	int flags = MAP_PRIVATE | (place ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
	char *memory = mmap(place, size, protection, flags, fd, 0);

	if (memory == MAP_FAILED)
		exit(2);
	return memory;
}

KEEP void drive(void (*function)(long))
{
	REPEAT_FOR(0.4) function(1000000);
}

int main(int argc, char **argv)
{
	/* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
	static const char generated[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
	void *library = argc > 2 ? dlopen(argv[2], RTLD_NOW) : NULL;
	void (*function)(long) = library ? dlsym(library, "sweep") : sweep;
	const char *how = argv[1];
	int stays_writable = strstr(how, "writable") != NULL;

	start = (char *)relax, size = PAGE;
	if (library)
		dl_iterate_phdr(find_code, function);
	char *copy = memcpy(map(NULL, PROT_READ | PROT_WRITE, -1), start, size);

	if (strstr(how, "unloaded"))
		dlclose(library);
	if (!strcmp(how, "remapped")) {
		mprotect(copy, size, PROT_READ | PROT_EXEC);
		mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
	} else if (!strcmp(how, "file")) { /* as libhugetlbfs does */
		int fd = open(".", O_TMPFILE | O_RDWR, 0600);

		if (write(fd, copy, size) != size)
			return 2;
		map(start, PROT_READ | PROT_EXEC, fd);
	} else {
		map(start, PROT_READ | PROT_WRITE | (stays_writable ? PROT_EXEC : 0), -1);
		spin(0.05); /* so that the empty mapping can be seen */
		if (strstr(how, "generated"))
			memcpy(function, generated, sizeof(generated));
		else
			memcpy(start, copy, size);
		if (!stays_writable)
			mprotect(start, size, PROT_READ | PROT_EXEC);
	}
	if (argc > 3) {
		printf("ready %lx\n", (size_t)function);
		fflush(stdout);
		while (!strcmp(argv[3], "forever"))
			drive(function);
		getchar();
	}
	drive(function);
	/* The library's destructors may be gone. */
	_exit(0);
}
#endif
