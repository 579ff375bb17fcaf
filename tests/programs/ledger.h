/* A program's own account of its calls and messages, for a test to compare with the profile. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static FILE *ledger;

/* With an argument it waits here for a file of that name, so that a profiler can attach. */
static void open_ledger(int rank, int argc, char **argv)
{
	char name[32];

	if (argc > 1) {
		puts("ready");
		fflush(stdout);
		while (access(argv[1], F_OK))
			usleep(2000);
	}
	snprintf(name, sizeof(name), "ledger.%d", rank);
	ledger = fopen(name, "w");
}

#define CALL(function, ...) (fprintf(ledger, "call\t" #function "\t%d\n", __LINE__), function(__VA_ARGS__))
#define EVENT(bytes, ...) (fputs("event\t", ledger), fprintf(ledger, __VA_ARGS__), fprintf(ledger, "\t%ld\n", (long)(bytes)))
#define SENT(peer, bytes) (EVENT(bytes, "Message size sent to node %d", peer), EVENT(bytes, "Message size sent to all nodes"))
#define RECEIVED(bytes) EVENT(bytes, "Message size received from all nodes")
#define FETCHED(peer, bytes) (EVENT(bytes, "Message size fetched from node %d", peer), RECEIVED(bytes))
#define COLLECTIVE(kind, bytes) EVENT(bytes, "Message size for " kind)
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d failed\n", __LINE__), exit(1)))
