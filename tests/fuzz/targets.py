"""One target for each parser. Any exception but TausampleError is a finding."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fuzz import (
    daemon_requests,
    mutations,
    profiles,
    python_frames,
    seed_recording,
    texts,
    unwind_data,
)
from tausample.errors import TausampleError

ROOT = Path(__file__).resolve().parents[2]
LARGEST_INPUT = 1 << 16
IN_C = ("eh-frame", "python-memory", "python-code")  # these are run with sanitizers


class Target(NamedTuple):
    """It works in the current folder."""

    seeds: Callable
    mutation: Callable
    opened: Callable  # a context manager, for the function that takes an input

    def mutated(self, data, chance):
        for _ in range(chance.choice((1, 1, 2, 3))):
            data = self.mutation(data, chance)[:LARGEST_INPUT]
        return data


def accepts(function, data):
    try:
        with warnings.catch_warnings(action="ignore"):  # numpy's, on sums of absurd numbers
            function(data)
    except TausampleError:
        return False
    return True


def _target(function, seeds, mutation):
    return Target(seeds, mutation, lambda: contextlib.nullcontext(function))


def _of_text(function, seeds, words):
    if isinstance(path := seeds, str):
        seeds = lambda: [(ROOT / path).read_bytes()]  # noqa: E731
    return _target(function, seeds, functools.partial(mutations.of_text, words=words))


TARGETS = {
    "recording": _target(
        profiles.recording, lambda: [seed_recording.recording()], mutations.of_chunks
    ),
    "trace": _target(profiles.trace, lambda: [seed_recording.trace()], mutations.of_chunks),
    "tau-profile": _of_text(profiles.tau_profile, profiles.tau_seeds, profiles.TAU_WORDS),
    "tau-merged": _of_text(profiles.tau_merged, profiles.merged_seeds, profiles.TAU_WORDS),
    "eh-frame": _target(unwind_data.eh_frame, unwind_data.seeds, mutations.of_bytes),
    "python-memory": _target(python_frames.memory, python_frames.memory_seeds, mutations.of_bytes),
    "python-code": _target(
        python_frames.description, python_frames.description_seeds, mutations.of_bytes
    ),
    "python-source": _of_text(
        python_frames.source, "tests/programs/python/blocked.py", python_frames.SOURCE_WORDS
    ),
    "select-file": _of_text(texts.select, "tests/fuzz/seeds/select.tau", texts.SELECT_WORDS),
    "tau-conf": _of_text(texts.tau_conf, "tests/fuzz/seeds/tau.conf", texts.CONF_WORDS),
    "layout": _of_text(texts.layout, "examples/layouts.viz", texts.LAYOUT_WORDS),
    "expression": _of_text(texts.expression, lambda: texts.EXPRESSIONS, texts.EXPRESSION_WORDS),
    "policy": _of_text(texts.site_policy, "site/daemon/policy.toml", texts.POLICY_WORDS),
    "daemon-opening": _target(
        daemon_requests.opening, daemon_requests.opening_seeds, mutations.of_message
    ),
    "daemon-requests": Target(
        daemon_requests.later_seeds, mutations.of_message, daemon_requests.later_requests
    ),
}
