"""Has the first process of `run` read the program for the collector.

At Yama's ptrace_scope 1, only an ancestor may read a process's registers and memory. The collector
is the program's sibling, but the first process is an ancestor of all that the command starts.
"""

import contextlib
import os
import select
import socket
import struct
import threading

_REQUEST = struct.Struct("IIQ")  # a tid, a size and an address; size 0 asks for the system call
_WHOLE_MEMORY = (1 << 32) - 1  # as the size, asks for a descriptor of the memory
_ANSWER, _REFUSAL = b"+", b"-"
_MOST_BYTES = 64 << 10  # a message must fit in a socket's buffer
_PATIENCE_MILLISECONDS = 100


def connected_pair() -> tuple[socket.socket, socket.socket]:
    """Returns a socket for `serve_in_background`, and one for a ParentReader."""
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _send_descriptor(connection: socket.socket, fd: int | None) -> None:
    if fd is None:
        connection.send(_REFUSAL, socket.MSG_NOSIGNAL)
        return
    try:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", fd)
        connection.sendmsg([_ANSWER], [rights], socket.MSG_NOSIGNAL)
    finally:
        os.close(fd)


def _serve(connection: socket.socket) -> None:
    from tausample.sampler.system import stack_memory

    with connection, contextlib.suppress(OSError):
        while len(request := connection.recv(_REQUEST.size)) == _REQUEST.size:
            tid, size, address = _REQUEST.unpack(request)
            if size == _WHOLE_MEMORY:
                _send_descriptor(connection, stack_memory.open_memory(tid))
                continue
            if size:
                found: bytes | None = stack_memory.read(tid, address, min(size, _MOST_BYTES))
            else:
                found = stack_memory.system_call_line(tid)
            connection.send(_REFUSAL if found is None else _ANSWER + found, socket.MSG_NOSIGNAL)


def serve_in_background(connection: socket.socket) -> None:
    """Answers the collector until it hangs up.

    A thread does that, so that a read which blocks cannot hold up a signal or the exit status.
    """
    try:
        threading.Thread(target=_serve, args=[connection], daemon=True).start()
    except RuntimeError:  # the limit on processes is reached
        connection.close()


class ParentReader:
    """The collector's end. Its methods raise TimeoutError while the parent is stopped or slow."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._poller = connection, select.poll()
        self._poller.register(connection, select.POLLIN)
        self._is_answer_due = False

    def _await_answer(self, milliseconds: int) -> None:
        if not self._poller.poll(milliseconds):
            raise TimeoutError
        self._is_answer_due = False

    def _request(self, tid: int, size: int, address: int) -> None:
        """Sends a request, and returns when its answer can be received."""
        if self._is_answer_due:  # to a request that has timed out
            self._await_answer(milliseconds=0)
            self._connection.recv(len(_ANSWER))  # which drops the rest, and any descriptor
        self._connection.send(_REQUEST.pack(tid, size, address), socket.MSG_NOSIGNAL)
        self._is_answer_due = True
        self._await_answer(_PATIENCE_MILLISECONDS)

    def _ask(self, tid: int, size: int, address: int) -> bytes | None:
        try:
            self._request(tid, size, address)
            answer = self._connection.recv(len(_ANSWER) + _MOST_BYTES)
        except ConnectionError:
            return None
        return answer[len(_ANSWER) :] if answer.startswith(_ANSWER) else None

    def system_call_line(self, tid: int) -> bytes | None:
        """As `stack_memory.system_call_line`."""
        return self._ask(tid, 0, 0)

    def open_memory(self, tid: int) -> int | None:
        """As `stack_memory.open_memory`."""
        try:
            self._request(tid, _WHOLE_MEMORY, 0)
            fds = socket.recv_fds(self._connection, len(_ANSWER), 1)[1]
        except ConnectionError:
            return None
        for fd in fds:
            os.set_inheritable(fd, False)
        return fds[0] if fds else None

    def read(self, tid: int, address: int, size: int) -> bytes:
        """As `stack_memory.read`."""
        pieces = []
        for start in range(address, address + size, _MOST_BYTES):
            pieces.append(self._ask(tid, min(_MOST_BYTES, address + size - start), start) or b"")
            if len(pieces[-1]) < _MOST_BYTES:
                break
        return b"".join(pieces)
