"""Helpers for the tests, with one module for each job. These names are the most used."""

from support.commands import MPIRUN, TAUSAMPLE, probes, tausample
from support.machine import NOBODY, as_ordinary_user, cache_of, cannot_run_here, stolen_seconds
from support.paths import LIBRARIES, PROGRAMS, RECORDINGS, ROOT, line_of
from support.profiler import Profiler
from support.recording import Recording, backend_of
from support.retries import undisturbed, without_stolen_time
from support.stacks import has_run, is_whole, name_of
from support.tau_files import TauProfile
from support.waiting import read_until, wait_until

__all__ = [
    "LIBRARIES",
    "MPIRUN",
    "NOBODY",
    "PROGRAMS",
    "RECORDINGS",
    "ROOT",
    "TAUSAMPLE",
    "Profiler",
    "Recording",
    "TauProfile",
    "as_ordinary_user",
    "backend_of",
    "cache_of",
    "cannot_run_here",
    "has_run",
    "is_whole",
    "line_of",
    "name_of",
    "probes",
    "read_until",
    "stolen_seconds",
    "tausample",
    "undisturbed",
    "wait_until",
    "without_stolen_time",
]
