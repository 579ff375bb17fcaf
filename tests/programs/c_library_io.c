/* Does I/O in the ways that are hard to follow from inside a process. The first argument chooses. */
#define _GNU_SOURCE
#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wchar.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define TIMES(count) for (int each = 0; each < (count); each++)

static char data[1 << 20];
static volatile size_t unknown_size = 1000; /* so that a fortified build calls the _chk forms */

static int create(const char *name)
{
	return open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
}

static void put(int fd, long bytes)
{
	CHECK(write(fd, data, bytes) == bytes);
}

/* A system call that the C library has no part in. */
static long raw(long number, long a, long b, long c)
{
	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
	return number;
}

/* Creates a file under a given descriptor, which must be the lowest that is free, without our knowing. */
static void create_unseen(const char *name, int fd)
{
	CHECK(raw(SYS_open, (long)name, O_RDWR | O_CREAT, 0644) == fd);
}

static void wait_for(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && !status);
}

static void print_through_list(int fd, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vdprintf(fd, format, arguments);
	va_end(arguments);
}

#define WRITE_WITH(name, call)                     \
	do {                                       \
		FILE *stream = fopen(name, "w");   \
                                                   \
		TIMES(3000)                        \
			call;                      \
		CHECK(!fclose(stream));            \
	} while (0)

#define READ_WITH(name, goes_on)                   \
	do {                                       \
		FILE *stream = fopen(name, "r");   \
                                                   \
		while (goes_on)                    \
			;                          \
		CHECK(!fclose(stream));            \
	} while (0)

/* Each file with "both" in its name is written once and read once. */
static void use_streams(void)
{
	char *line = NULL, small[1000];
	size_t room = 0;
	double number;
	wchar_t wide[100];
	int fd;

	WRITE_WITH("both fwrite", fwrite(data, 7, 100, stream));
	WRITE_WITH("both fprintf", fprintf(stream, "%d %f\n", each, each / 7.0));
	WRITE_WITH("both fputs", fputs("one line\n", stream));
	WRITE_WITH("both putc", putc('x', stream));
	WRITE_WITH("both macro", (putc_unlocked('x', stream), putc_unlocked('y', stream)));
	WRITE_WITH("both unlocked", fwrite_unlocked(data, 1, each, stream));
	WRITE_WITH("both wide", fwprintf(stream, L"%d wide\n", each));
	WRITE_WITH("both flushed", (fputs("at once", stream), fflush(stream)));
	READ_WITH("both fwrite", fread(data, 1, sizeof(data), stream));
	READ_WITH("both fprintf", fscanf(stream, "%lf", &number) == 1);
	READ_WITH("both fputs", getline(&line, &room, stream) > 0);
	READ_WITH("both putc", getc(stream) != EOF);
	READ_WITH("both macro", getc_unlocked(stream) != EOF);
	READ_WITH("both unlocked", fread_unlocked(small, 1, unknown_size, stream));
	READ_WITH("both wide", fgetws(wide, 100, stream));
	READ_WITH("both flushed", fgets(small, unknown_size, stream));

	dprintf(fd = create("both dprintf"), "%.1f %d %d %d %d %d %.2f", 1.5, 1, 2, 3, 4, 5, 2.25);
	print_through_list(fd, " %s", "end");
	CHECK(pread(fd, small, 3 + unknown_size / 1000, 0) == 4 && lseek(fd, 4, SEEK_SET) == 4);
	CHECK(read(fd, small + 4, unknown_size - 4) == 18 && !memcmp(small, "1.5 1 2 3 4 5 2.25 end", 22));

	CHECK(freopen("before freopen", "w", stdout) && puts("first") >= 0);
	CHECK(freopen("after freopen", "w", stdout) && printf("%s is flushed at exit\n", "this") > 0);
	fputs("so is this", fopen("never closed", "w"));
}

static void use_posix_aio(void)
{
	int fd = create("both aio");
	struct aiocb first = {.aio_fildes = fd, .aio_buf = data, .aio_nbytes = 5000}, second = first;
	const struct aiocb *waited[] = {&first};

	CHECK(!aio_write(&first));
	while (aio_error(&first) == EINPROGRESS)
		aio_suspend(waited, 1, NULL);
	CHECK(aio_return(&first) == 5000);
	second.aio_lio_opcode = LIO_WRITE, second.aio_offset = 5000, second.aio_nbytes = 300;
	CHECK(!lio_listio(LIO_WAIT, (struct aiocb *[]){NULL, &second}, 2, NULL) && aio_return(&second) == 300);
	first.aio_nbytes = 9000;
	CHECK(!aio_read(&first) && !aio_suspend(waited, 1, NULL) && aio_return(&first) == 5300);
}

/* One descriptor stands for file after file, and each has another size. */
static void reuse_descriptors(const char *self)
{
	int fd = create("close"), other;
	FILE *stream;
	pid_t child;

	put(fd, 1), close(fd);
	create_unseen("fclose", fd);
	put(fd, 2), fclose(fdopen(fd, "w"));
	create_unseen("close_range", fd);
	put(fd, 3), close_range(fd, ~0u, 0);
	create_unseen("closefrom", fd);
	put(fd, 4), closefrom(fd);
	create_unseen("syscall", fd);
	put(fd, 5), syscall(SYS_close, fd);
	create_unseen("unseen close", fd);
	put(fd, 6), raw(SYS_close, fd, 0, 0);
	CHECK(create("unseen close too") == fd);
	put(fd, 7), raw(SYS_close, fd, 0, 0);
	CHECK(fileno(stream = fopen("fopen", "w")) == fd);
	put(fd, 8), fclose(stream);
	CHECK(fileno(stream = popen("echo piped", "r")) == fd && fgets(data, 100, stream) && !pclose(stream));
	create_unseen("really (deleted)", fd);
	put(fd, 9);

	put(other = create("vfork"), 10);
	if (!(child = vfork())) {
		dup2(other, fd);
		_exit(write(fd, data, 11) != 11);
	}
	wait_for(child);
	put(fd, 12);
	if (!(child = fork())) {
		put(fd, 13);
		dup3(create("fork"), other, 0);
		put(other, 14);
		dup2(create("exec"), 1);
		execl(self, self, "put", NULL);
	}
	wait_for(child);
	put(other, 15);
	fd = create("no descriptor left");
	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){fd + 1, fd + 1}));
	put(fd, 17), close(fd);
}

static volatile sig_atomic_t signal_count;
static int handlers_file;

static void write_in_handler(int number)
{
	signal_count += write(handlers_file, data, 3) == 3;
}

/* Many of the signals come while the runtime counts the main loop's call. */
static void write_under_signals(void)
{
	int fd = open("/dev/null", O_WRONLY);
	long calls = 0;

	handlers_file = create("handler");
	signal(SIGALRM, write_in_handler);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
	for (; signal_count < 1000; calls++)
		put(fd, 1);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
	printf("%ld\n", calls);
}

static void linger(int number)
{
	usleep(600000);
}

/* The signal comes as the write returns, and holds the thread there for several slices. */
static void stall_after_write(void)
{
	int ends[2];

	signal(SIGIO, linger);
	CHECK(!pipe(ends) && !fcntl(ends[0], F_SETOWN, getpid()) && !fcntl(ends[0], F_SETFL, O_ASYNC));
	put(ends[1], 4000);
	signal(SIGIO, SIG_IGN);
}

static sem_t has_begun, may_end;
static int cleanups;

static void clean_up(void *unused)
{
	cleanups++;
}

static void *read_for_ever(void *stream)
{
	pthread_cleanup_push(clean_up, NULL);
	sem_post(&has_begun);
	CHECK(cleanups ? read(fileno(stream), data, 1) < 0 : !fgets(data, 10, stream));
	pthread_cleanup_pop(0);
	return NULL;
}

static int wait_in_loader(struct dl_phdr_info *object, size_t size, void *unused)
{
	sem_post(&has_begun);
	return !sem_wait(&may_end);
}

static void *hold_loaders_lock(void *unused)
{
	dl_iterate_phdr(wait_in_loader, NULL);
	return NULL;
}

static void behave_as_ever(void)
{
	int ends[2], fd = create("errno");
	pthread_t thread;
	void *result;
	pid_t child;

	errno = 1234;
	CHECK(write(fd, data, 5) == 5 && !close(fd) && !fclose(fmemopen(data, 10, "r")) && errno == 1234);
	CHECK(write(fd, data, 5) == -1 && errno == EBADF);
	CHECK(read(-5, data, 5) == -1 && errno == EBADF && syscall(SYS_read, 70000, data, 1) == -1 && errno == EBADF);
	CHECK(syscall(-1) == -1 && errno == ENOSYS && syscall(SYS_getpid) == getpid());

	CHECK(!pipe(ends));
	FILE *stream = fdopen(ends[0], "r");

	TIMES(2) {
		CHECK(!pthread_create(&thread, NULL, read_for_ever, stream) && !sem_wait(&has_begun));
		CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
	}
	CHECK(cleanups == 2 && !ftrylockfile(stream));

	/* The child calls pwrite and _exit for the first time, and the loader's lock is never released there. */
	CHECK(!pthread_create(&thread, NULL, hold_loaders_lock, NULL) && !sem_wait(&has_begun));
	if (!(child = fork())) {
		alarm(60);
		_exit(pwrite(create("child"), data, 6, 0) != 6);
	}
	wait_for(child);
	CHECK(!sem_post(&may_end) && !pthread_join(thread, NULL));
}

/* Writes 1,000 bytes through the C library, and writes 70,000 and reads 30,000 past it. */
static void bypass_library(const char *ending)
{
	int fd = create("mixed");

	put(fd, 1000);
	CHECK(raw(SYS_write, fd, (long)data, 70000) == 70000);
	CHECK(raw(SYS_read, open("/dev/zero", O_RDONLY), (long)data, 30000) == 30000);
	fputs("12345", fopen("late", "w"));
	if (!strcmp(ending, "_exit"))
		_exit(0);
	if (!strcmp(ending, "kill"))
		raise(SIGKILL);
}

int main(int argc, char **argv)
{
	sem_init(&has_begun, 0, 0);
	sem_init(&may_end, 0, 0);
	if (!strcmp(argv[1], "streams")) {
		use_posix_aio();
		use_streams();
	} else if (!strcmp(argv[1], "descriptors")) {
		reuse_descriptors(argv[0]);
	} else if (!strcmp(argv[1], "put")) {
		put(1, 16);
	} else if (!strcmp(argv[1], "signals")) {
		write_under_signals();
	} else if (!strcmp(argv[1], "stall")) {
		stall_after_write();
	} else if (!strcmp(argv[1], "behaviour")) {
		behave_as_ever();
	} else if (!strcmp(argv[1], "bypass")) {
		bypass_library(argv[2]);
	}
}
