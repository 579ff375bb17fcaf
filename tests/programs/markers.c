#define _SDT_HAS_SEMAPHORES 1
#include "spin.h"
#include <sys/sdt.h>

#define SEMAPHORE(name) volatile unsigned short app_##name##_semaphore __attribute__((section(".probes")));
SEMAPHORE(size) SEMAPHORE(plain) SEMAPHORE(constant) SEMAPHORE(member) SEMAPHORE(guarded) SEMAPHORE(ratio)

struct message { long header; short length; };

KEEP void send(int size, struct message *message, double ratio)
{
	STAP_PROBE1(app, size, size);
	STAP_PROBE1(app, member, message->length);
	STAP_PROBE1(app, ratio, ratio);
	NO_TAIL_CALL;
}

int main(int argc, char **argv)
{
	struct message message = {0, -300};

	for (int size = -2; size <= 6; size += 4) send(size, &message, 0.25);
	STAP_PROBE(app, plain);
	STAP_PROBE1(app, constant, 42);
	if (app_guarded_semaphore) STAP_PROBE(app, guarded);
	if (argc > 1) REPEAT_FOR(1.5) for (int i = 0; i < 1000; i++) STAP_PROBE(app, plain);
}
