"""Runs one target under atheris: python -m fuzz.guided TARGET FOLDER [libFuzzer's options]"""

import ctypes
import functools
import importlib
import os
import pkgutil
import random
import sys
import traceback
from pathlib import Path

import atheris

import tausample
from fuzz import mutations
from fuzz.targets import IN_C, LARGEST_INPUT, ROOT, TARGETS, accepts
from tausample.symbolize.unwind import native

# Only what parses and loads guides the search.
_GUIDES = ("recording", "loaders", "daemon", "profile.derived", "exporters.viewer.layouts")
_GUIDES += ("sampler.settings", "text.cpp_names")


def _instrument():
    for module in pkgutil.walk_packages(tausample.__path__, "tausample."):
        if module.name.removeprefix("tausample.").startswith(_GUIDES):
            _instrument_within(importlib.import_module(module.name), module.name)


def _instrument_within(owner, module):
    for value in vars(owner).values():
        if getattr(value, "__module__", None) != module:
            continue
        if isinstance(value, type):
            _instrument_within(value, module)
        elif hasattr(value, "__code__"):
            atheris.instrument_func(value)


def _keep(folder, data, error):
    """One input for each place that fails, so that the search can go on."""
    frames = traceback.extract_tb(error.__traceback__)
    place = [each for each in frames if Path(each.filename).is_relative_to(ROOT)][-1]
    path = folder / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
    if not path.exists():
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)))


def main(name, folder, *options):
    target, corpus, findings = TARGETS[name], Path(folder, "corpus"), Path(folder, "findings")
    if name in IN_C:
        native.library = functools.cache(lambda: ctypes.CDLL(f"{folder}/parsers.so"))
        native.library()  # libFuzzer must know of its counters before it starts
        del os.environ["LD_PRELOAD"]  # the compiler is not to be sanitized
    else:
        _instrument()
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data, most_bytes, seed):
        chance = random.Random(seed)
        if target.mutation is not mutations.of_chunks and chance.random() < 0.4:
            return atheris.Mutate(data, most_bytes)
        return target.mutated(data, chance)[:most_bytes]

    def try_input(data):
        try:
            accepts(function, data)
        except Exception as error:
            _keep(findings, data, error)

    with target.opened() as function:
        limits = [f"-max_len={LARGEST_INPUT}", "-timeout=5", "-rss_limit_mb=2048"]
        arguments = [name, str(corpus), f"-artifact_prefix={findings}/", *limits, *options]
        atheris.Setup(arguments, try_input, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
