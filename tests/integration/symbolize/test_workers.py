"""The worker processes that symbolize: each takes many binaries, and one's fault costs no other."""

import os
import signal

import pytest
from support import wait_until

from tausample.catalog import binaries
from tausample.scopes import Scope
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.names import batch


@pytest.fixture
def batch_of(build):
    """Makes a Batch that has a request for each task."""
    with open(build("simple.c"), "rb") as file:
        yield lambda tasks: batch.Batch(
            [
                batch.Request(number, file.name, file.fileno(), [], DebugSearch(), task=task)
                for number, task in enumerate(tasks)
            ]
        )


def own_pid(binary):
    return {0: [Scope("function", None, None, os.getpid())]}


def crash(binary):
    os.kill(os.getpid(), signal.SIGKILL)


def spin(binary):
    while True:
        pass


def hoard(binary):
    return {0: bytearray(4 << 30)}


def test_a_few_workers_answer_more_requests_than_a_round_holds(batch_of, monkeypatch):
    monkeypatch.setattr(batch, "_MOST_IN_A_ROUND", 30)
    monkeypatch.setattr(batch, "_MOST_WORKERS", 2)
    descriptors = os.listdir("/proc/self/fd")
    results = batch_of([own_pid] * 50).finish()
    assert sorted(result.module for result in results) == list(range(50))
    pids = {result.scopes[0][0].line for result in results}
    assert len(pids) <= 4 and os.getpid() not in pids
    assert os.listdir("/proc/self/fd") == descriptors


@pytest.mark.parametrize("fault", [crash, spin, hoard])
def test_a_fault_costs_only_its_own_binarys_lines(batch_of, monkeypatch, fault):
    monkeypatch.setattr(batch, "_MOST_WORKERS", 1)
    monkeypatch.setattr(batch, "_SECONDS", 1)
    results = {each.module: each for each in batch_of([own_pid, fault, own_pid]).finish()}
    assert [results[number].problems for number in range(3)] == [
        [],
        [binaries.DWARF_READER_FAILED()],
        [],
    ]
    assert results[0].scopes[0] != results[2].scopes[0]


def test_results_come_while_their_worker_is_stuck_in_the_next_binary(batch_of, monkeypatch):
    monkeypatch.setattr(batch, "_MOST_WORKERS", 1)
    work = batch_of([own_pid, lambda binary: signal.pause()])
    try:
        wait_until(lambda: not work.advance() and work.results, "the first has been answered")
    finally:
        work.cancel()
    (result,) = work.results
    assert not os.path.exists(f"/proc/{result.scopes[0][0].line}")


def test_workers_that_cannot_start_end_in_a_problem(batch_of, monkeypatch):
    monkeypatch.setattr(batch, "_become_worker", crash)
    (result,) = batch_of([own_pid]).finish()
    assert binaries.READER_FAILED() in result.problems
