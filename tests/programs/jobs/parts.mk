# A program of six generated parts. A second make compiles them, with the first one's job server.
PARTS := 1 2 3 4 5 6

all:
	+$(MAKE) -f $(firstword $(MAKEFILE_LIST)) parts
	./parts

parts: main.o $(PARTS:%=part%.o)
	$(CC) $^ -o $@

main.c:
	echo '#include <stdio.h>' >$@
	echo 'int sum; int main(void) { printf("sum %d", sum); }' >>$@

part%.c:
	echo 'extern int sum; __attribute__((constructor)) static void add(void) { sum += $*; }' >$@
