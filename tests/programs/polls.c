/* Waits for input in epoll_wait, which a stop makes fail, and prints what that returned. */
#include <stdio.h>
#include <sys/epoll.h>

int main(void)
{
	struct epoll_event event = {EPOLLIN};
	int poller = epoll_create1(0);

	epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
	puts("ready");
	fflush(stdout);
	printf("%d\n", epoll_wait(poller, &event, 1, -1));
	return 0;
}
