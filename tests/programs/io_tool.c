/*
 * A preloaded tool that stands in front of write, as Darshan does. It also has a function called
 * send that is none of the C library's. With -DPROGRAM, this is a program that calls both.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

double send(int first, double scale, long a, long b, long c, long d, long e, long f, long g);

#ifdef PROGRAM

int main(void)
{
	int fd = open("through tool", O_WRONLY | O_CREAT, 0644);

	for (int round = 0; round < 2; round++)
		printf("%g\n", send(fd, 0.5, 1, 2, 3, 4, 5, 6, write(fd, "12345", 5)));
}

#else

static int writes;

ssize_t write(int fd, const void *data, size_t size)
{
	ssize_t (*next)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");

	writes++;
	return next(fd, data, size);
}

double send(int first, double scale, long a, long b, long c, long d, long e, long f, long g)
{
	return scale * (a + b + c + d + e + f + g) + 100 * writes;
}

#endif
