"""The options of `run` and `record`. A flag beats TAU's setting for the same thing."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from tausample.cli.options import F, Number, together
from tausample.sampler.options import DEFAULT_FREQUENCY, Options, Throttle


def recording_options(function: F) -> F:
    return together(
        [
            click.option(
                *("-o", "--output"),
                type=click.Path(path_type=Path, readable=False),
                metavar="DIR",
                help="The recording, a new directory.  [default: PROGRAM.tausample]",
            ),
            click.option("--ebs/--no-ebs", default=None, help="Sample stacks.  [default: on]"),
            click.option(
                *("-F", "--frequency"),
                type=Number(0, min_open=True),
                metavar="HZ",
                help=f"Samples for each CPU second.  [default: {DEFAULT_FREQUENCY}]",
            ),
            click.option(
                "--ebs-period",
                type=Number(0, min_open=True),
                metavar="N",
                help="Microseconds between samples, in place of -F.",
            ),
            click.option(
                *("--probe", "probes"),
                multiple=True,
                metavar="[MODULE:]GLOB",
                help="Time these functions exactly. MODULE may be a source file. Repeats.",
            ),
            click.option(
                "--select-file",
                type=click.Path(path_type=Path, readable=False),
                metavar="FILE",
                help="TAU's lists of routines and files to time or leave out.",
            ),
            click.option(
                *("--usdt", "markers"),
                multiple=True,
                metavar="PROVIDER:NAME",
                help="Record these USDT markers as events. Repeats.",
            ),
            click.option(
                "--throttle/--no-throttle",
                default=None,
                help="Stop timing hot, short functions.  [default: on]",
            ),
            click.option(
                "--probe-budget",
                type=Number(0, min_open=True),
                default=100 * Throttle.budget,
                metavar="PERCENT",
                show_default=True,
                help="The share of a thread's time that uprobes may take.",
            ),
            click.option(
                "--call-sites/--no-call-sites",
                default=None,
                help="Keep a timer's calls apart by the calling line.  [default: off]",
            ),
            click.option(
                "--delay",
                type=Number(0),
                default=0,
                metavar="SECONDS",
                help="Measure nothing for this long.",
            ),
            click.option("--rank-env", metavar="VAR", help="The variable that holds the rank."),
            click.option(
                "--backend",
                type=click.Choice(["auto", "bpf", "perf"]),
                default="auto",
                help="An explicit backend fails rather than falls back.  [default: auto]",
            ),
        ]
    )(function)


def to_options(given: dict[str, Any], programs: Sequence[str]) -> Options:
    """`programs` are the words that may name the program, beside which tau.conf may lie."""
    from tausample.sampler import select_file, tau_settings

    if given["frequency"] and given["ebs_period"]:
        raise click.UsageError("-F and --ebs-period both set the rate; give one.")
    tau, select_path = tau_settings.read(programs, os.environ)

    def flag(name: str, setting: bool) -> bool:
        return setting if given.get(name) is None else bool(given[name])

    microseconds = 1e6 / given["frequency"] if given["frequency"] else given["ebs_period"]
    select_path = given["select_file"] or select_path
    chosen = select_file.read(select_path) if select_path else None
    throttle = dataclasses.replace(
        tau.throttle, is_on=flag("throttle", tau.throttle.is_on), budget=given["probe_budget"] / 100
    )
    options = dataclasses.replace(
        tau,
        output=given["output"],
        is_sampling=flag("ebs", tau.is_sampling or bool(microseconds)),
        sample_period=max(int(min(microseconds, 1e12) * 1e3), 1)
        if microseconds
        else tau.sample_period,
        probes=given["probes"],
        markers=given["markers"],
        select_file=chosen,
        throttle=throttle,
        by_call_site=flag("call_sites", tau.by_call_site),
        delay=min(given["delay"], 1e8),
        starts_paused=flag("start_paused", False),
        preloads=flag("preload", True),
        backend=given["backend"],
        rank_variable=given["rank_env"],
        warnings=(*tau.warnings, *(chosen.warnings if chosen else ())),
    )
    if options.profile_directory:
        from tausample.cli import profile_directory

        profile_directory.check(options.profile_directory)
    return options
