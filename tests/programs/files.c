/* Moves known numbers of bytes in every way that Linux has. The first argument chooses. */
#define _GNU_SOURCE
#include <TAU.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, noclone))
#define MOVES(bytes, call) ((call) == (bytes) ? (void)0 : (perror(#call), exit(1)))
#define MUST(call) MOVES(0, call)

static char data[1 << 20];
static long count;

static int create(const char *name)
{
	return open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
}

NAMED void put(int fd, long bytes)
{
	MOVES(bytes, write(fd, data, bytes));
}

static void put_in(const char *name, long bytes)
{
	int fd = create(name);

	put(fd, bytes);
	close(fd);
}

static void in_every_way(void)
{
	struct iovec two[] = {{data, 100}, {data, 11}};
	int fd = create("plain"), ends[2], others[2];
	FILE *stream = fopen("stdio", "w+");

	TAU_START("saving");
	for (int line = 0; line < 10000; line++)
		fprintf(stream, "%06d\n", line);
	rewind(stream);
	TAU_START("inner");
	put(fd, 1000);
	TAU_STOP("inner");
	MOVES(200, pwrite(fd, data, 200, 1000));
	MOVES(111, pwritev(fd, two, 2, 1200));
	MOVES(111, pwritev2(fd, two, 2, 1311, 0));
	lseek(fd, 0, SEEK_END);
	MOVES(111, writev(fd, two, 2));
	MOVES(7, syscall(SYS_write, fd, data, 7));
	TAU_STOP("saving");

	TAU_START("loading");
	while (fgets(data, 100, stream))
		;
	lseek(fd, 0, SEEK_SET);
	MOVES(111, readv(fd, two, 2));
	MOVES(111, preadv(fd, two, 2, 0));
	MOVES(111, preadv2(fd, two, 2, 0, 0));
	MOVES(40, pread(fd, data, 5000, 1500));
	MOVES(0, pread(fd, data, 5000, 1540));
	MOVES(-1, read(fd, NULL, 10));
	MOVES(-1, read(999, data, 10));
	TAU_STOP("loading");

	TAU_START("copying");
	MUST(pipe(ends) || pipe(others));
	MOVES(300, sendfile(create("sent"), fd, &(off_t){0}, 300));
	MOVES(400, copy_file_range(fd, &(off_t){0}, create("copied"), NULL, 400, 0));
	MOVES(500, splice(fd, &(off_t){0}, ends[1], NULL, 500, 0));
	MOVES(500, tee(ends[0], others[1], 500, 0));
	MOVES(500, splice(ends[0], NULL, create("spliced"), NULL, 500, 0));
	MOVES(111, vmsplice(ends[1], two, 2, 0));
	MOVES(100, vmsplice(ends[0], two, 1, 0));
	TAU_STOP("copying");
}

static void through_sockets(void)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	struct iovec parts[] = {{data, 30}, {data, 12}};
	struct mmsghdr messages[] = {{{.msg_iov = parts, .msg_iovlen = 1}}, {{.msg_iov = parts, .msg_iovlen = 2}}};
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), pair[2];
	socklen_t size = sizeof(address);

	TAU_START("talking");
	MUST(bind(listener, &address, size) || listen(listener, 1) || getsockname(listener, &address, &size));
	MOVES(-1, read(client, data, 1));
	MUST(connect(client, &address, size));
	int server = accept(listener, NULL, NULL);

	MOVES(900, send(client, data, 900, 0));
	MOVES(900, recv(server, data, 900, MSG_PEEK | MSG_WAITALL));
	MOVES(900, recv(server, data, 900, MSG_WAITALL));
	MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
	MOVES(2, sendmmsg(pair[0], messages, 2, 0));
	MOVES(2, recvmmsg(pair[1], messages, 2, 0, NULL));
	MOVES(30, sendmsg(pair[0], &messages[0].msg_hdr, 0));
	MOVES(30, recvmsg(pair[1], &messages[0].msg_hdr, 0));
	MUST(eventfd_write(eventfd(0, 0), 1));
	put(memfd_create("scratch", 0), 64);
	put(1, 5);
	TAU_STOP("talking");
}

static void with_changing_names(void)
{
	int fd = create("first"), copy = dup(fd);

	put(fd, 1);
	close(fd);
	put_in("same descriptor", 2);
	put(copy, 4);
	dup2(create("replaced"), copy);
	put(copy, 8);

	put(fd = create("draft"), 16);
	MUST(rename("draft", "final"));
	put(fd, 32);
	close(fd);
	put_in("final", 64);
	fd = create("deleted");
	MUST(unlink("deleted"));
	put(fd, 128);

	MUST(mkdir("before", 0755));
	put_in("before/file", 256);
	MUST(rename("before", "after"));
	put_in("after/file", 512);
	put_in("\033[31m\n\"<a> => \xff\xc3\xa9", 1024);

	memset(data, 'd', 200);
	for (int level = 0; level < 25; level++)
		MUST(mkdir(data, 0755) || chdir(data));
	put_in("deep", 2048);
}

static void *storm(void *name)
{
	int fd = create(name);

	TAU_START("storm");
	for (long call = 0; call < count; call++)
		MOVES(1 + call % 8, pwrite(fd, data, 1 + call % 8, 0));
	TAU_STOP("storm");
	return NULL;
}

/* Links make many names at little cost. */
static void *many(void *unused)
{
	char name[32];

	for (long number = 0; number < count; number++) {
		snprintf(name, sizeof(name), "many/%ld", number);
		link("many/0", name);
		int fd = open(name, O_WRONLY);

		put(fd, 3);
		close(fd);
	}
	return NULL;
}

/* Prints the microseconds around a call that times out with half of what it asks for. */
static void wait_for_more(void)
{
	struct timeval limit = {0, 200000};
	struct timespec start, end;
	int pair[2];

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	MUST(setsockopt(pair[1], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)));
	put(pair[0], 4000);
	clock_gettime(CLOCK_MONOTONIC, &start);
	MOVES(4000, recv(pair[1], data, 8000, MSG_WAITALL));
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%f", (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3);
}

int main(int argc, char **argv)
{
	pthread_t other;

	count = argc > 2 ? atol(argv[2]) : 0;
	if (!strcmp(argv[1], "ways")) {
		in_every_way();
		through_sockets();
	} else if (!strcmp(argv[1], "names")) {
		with_changing_names();
	} else if (!strcmp(argv[1], "storm")) {
		pthread_create(&other, NULL, storm, "second");
		storm("first");
		pthread_join(other, NULL);
	} else if (!strcmp(argv[1], "many")) {
		MUST(mkdir("many", 0755));
		close(create("many/0"));
		for (int round = 0; round < atoi(argv[3]); round++)
			MUST(pthread_create(&other, NULL, many, NULL) || pthread_join(other, NULL));
	} else if (!strcmp(argv[1], "attached")) {
		int early = create("early"), gone = create("gone");

		put(early, 1);
		MUST(unlink("gone"));
		puts("ready");
		fflush(stdout);
		MOVES(3, read(0, data, 100));
		put(early, 100);
		put(dup(gone), 200);
	} else if (!strcmp(argv[1], "asynchronous")) {
		struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = create("unseen"),
				       .aio_buf = (long)data, .aio_nbytes = 10};
		aio_context_t context = 0;

		MUST(syscall(SYS_io_setup, 1, &context));
		MOVES(1, syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}));
	} else if (!strcmp(argv[1], "slow")) {
		wait_for_more();
	}
}
