/*
 * For --bcc: how much each timer sends over TCP, and how large its sends are. It shows MPI traffic
 * that has fallen back from the fast network.
 *
 *   sudo tausample run --bcc examples/tcp_sends.c --probe 'MPI_*' -- mpirun ./app
 */
#include <uapi/linux/ptrace.h>

int kprobe__tcp_sendmsg(struct pt_regs *ctx, void *socket, void *message, size_t size)
{
	tau_event("TCP bytes sent", size);
	return 0;
}
