"""The finding `gil_contention`, on profiles whose figures are known."""

import pytest
from support.stack_profiles import frame
from support.thread_profiles import ThreadProfile, libc

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.rules import (
    gil_contention,
    lock_contention,
    serial_section,
    thread_imbalance,
)
from tausample.catalog.groups import Group

PYTHON, SCRIPT = "/usr/bin/python3.11", "/home/ann/app.py"


def python(function, line):
    return frame(function, SCRIPT, SCRIPT, line, Group.PYTHON)


LOOP = python("work", 5), python("scramble", 12)
SET_UP = python("<module>", 30), python("read", 20)
NUMPY = python("work", 6), frame("dgemm", "/venv/lib/python3.11/site-packages/numpy/_umath.so")


def findings(*threads, cpus="0-127", program=PYTHON):
    """Each thread has seconds by a stack that it ran, or by the cause of a wait."""
    profile = ThreadProfile(program)
    for parts in map(dict, threads):
        start = parts.pop("start", 0)
        life, cpu = sum(parts.values()), sum(v for k, v in parts.items() if isinstance(k, tuple))
        profile.thread(life, start=start, end=start + life, cpu_time=cpu, allowed_cpus=cpus)
        for key, seconds in parts.items():
            if isinstance(key, tuple):
                profile.sampled(seconds, *key)
            else:
                profile.waited(key, seconds, LOOP[0], *libc("pthread_mutex_lock")[: key == "GIL"])
    case = Case(profile.measurements())
    rules = (gil_contention, lock_contention, serial_section, thread_imbalance)
    return diagnosis.ranked((each for rule in rules for each in rule.find(case)), case.duration)


def verdicts(*threads, **options):
    found = findings(*threads, **options)
    return [(f.code, f.cause.function, f.cause.line, round(f.seconds, 1)) for f in found]


def equal_workers(count, work):
    return [{LOOP: work, "GIL": work * (count - 1)}] * count


@pytest.mark.parametrize(("cpus", "seconds"), [("0-127", 6), ("0-1", 4), ("0", None)])
@pytest.mark.parametrize("program", [PYTHON, "/home/ann/embedding"])
def test_the_gain_is_what_the_cpus_allow(cpus, seconds, program):
    found = verdicts({"futex": 8}, *equal_workers(4, 2), cpus=cpus, program=program)
    assert found == ([("gil_contention", "scramble", 12, seconds)] if seconds else [])


def test_very_many_threads_each_of_which_hardly_runs():
    found = verdicts({"futex": 10}, *equal_workers(100, 0.1), cpus="0-3")
    assert found == [("gil_contention", "scramble", 12, 7.5)]


def test_the_main_threads_serial_code_is_neither_blamed_nor_saved():
    main = {SET_UP: 10, LOOP: 1, "GIL": 3}
    workers = [each | {"start": 10} for each in equal_workers(4, 1)[1:]]
    assert verdicts(main, *workers, cpus="0-1") == [("gil_contention", "scramble", 12, 2)]


def test_threads_that_come_and_go_in_pairs():
    pairs = [each | {"start": start} for start in range(8) for each in equal_workers(2, 0.5)]
    assert verdicts({"futex": 8}, *pairs) == [("gil_contention", "scramble", 12, 4)]


def test_python_is_the_holder_beside_longer_calls_that_release_the_gil():
    (found,) = findings(*[{LOOP: 1, NUMPY: 3, "GIL": 4}] * 8)
    assert (found.cause.line, round(found.seconds)) == (12, 4) and "This line" in found.message


def test_a_native_call_that_keeps_the_gil_is_blamed_on_its_line():
    (found,) = findings(*[{LOOP: 0.1, NUMPY: 3.9, "GIL": 4}] * 2)
    assert (found.cause.line, round(found.seconds)) == (6, 4) and "nogil" in found.advice


HEALTHY = {
    "I/O": [{LOOP: 1, "I/O": 8, "GIL": 1}] * 8,
    "NumPy": [{LOOP: 0.5, NUMPY: 9, "GIL": 0.5}] * 4,
    "an idle pool": [{LOOP: 10}] + [{"futex": 9.99, "GIL": 0.01}] * 4,
    "a poller beside one worker": [{LOOP: 9.9, "GIL": 0.1}, {LOOP: 0.25, "sleep": 1.75, "GIL": 8}],
    "a lock of the program's": [{LOOP: 5, "futex": 4.8, "GIL": 0.2}] * 2,
    "no GIL": [{LOOP: 10}] * 4,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_threads_that_the_gil_does_not_hold_up(name):
    assert verdicts(*HEALTHY[name]) == []


def test_threads_that_already_fill_their_cpus_gain_nothing():
    assert verdicts(*[{LOOP: 2, NUMPY: 3, "GIL": 3, None: 2}] * 4, cpus="0-1") == []
