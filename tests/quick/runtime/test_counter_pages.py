"""The runtime's arithmetic for hardware counters, against a stand-in for the kernel's page."""

import subprocess

import pytest
from support import ROOT


@pytest.fixture
def run(build):
    program = build("counter_pages.c", f"-I{ROOT}/tausample")
    return lambda *words: subprocess.check_output([program, *map(str, words)], text=True)


def test_a_register_and_its_page_give_the_count(run):
    cases = {name: rest for name, *rest in map(str.split, run("registers").splitlines())}
    assert all(count == truth for count, truth, _ in cases.values()), cases
    reads = {name: int(rest[2]) for name, rest in cases.items()}
    assert reads == {"running": 1, "overflowed": 1, "moved": 3, "off": 0}


@pytest.mark.parametrize("microseconds", [100, 50_000, 5_000_000])
@pytest.mark.parametrize("events", [1, 10**12])
def test_a_multiplexed_counter_is_scaled_and_marked(run, microseconds, events):
    estimate, truth, is_marked = map(int, run("multiplexing", 3, microseconds, events).split())
    assert estimate == pytest.approx(truth, rel=0.04)
    assert is_marked


def test_a_counter_that_always_ran_is_exact(run):
    estimate, truth, is_marked = map(int, run("multiplexing", 1, 100, 7).split())
    assert (estimate, is_marked) == (truth, False)
