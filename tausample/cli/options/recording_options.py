"""The options of `run` and `record`. A flag beats TAU's setting for the same thing."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from tausample.cli.options.common import F, Number, together
from tausample.cli.options.help_sections import option_under
from tausample.errors import TausampleError
from tausample.sampler.settings.options import (
    DEFAULT_FREQUENCY,
    WALL_CLOCKS,
    Options,
    Throttle,
    counter_or_none,
)
from tausample.sampler.settings.source_settings import Flag
from tausample.sampler.sources import registry
from tausample.text.ranges import Ranges

_LEAST_TRACE_SIZE = 16 << 10


def _checked_list(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    try:
        if text is not None:
            Ranges(text)
    except TausampleError as error:
        raise click.BadParameter(str(error), context, option) from error
    return text


def _size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]*)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    size = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if size < _LEAST_TRACE_SIZE:
        raise click.BadParameter("give a size such as 500M or 2G, 16K at least.", context, option)
    return size


def _option_for(flag: Flag) -> Callable[[F], F]:
    """Returns click's decorator for a flag that a source has declared."""
    option = option_under(flag.section)
    if not (flag.metavar or flag.choices):
        return option(flag.name, is_flag=True, help=flag.help)
    return option(
        flag.name,
        type=click.Choice(flag.choices) if flag.choices else str,
        metavar=flag.metavar,
        multiple=flag.repeats,
        help=flag.help,
    )


def recording_options(function: F) -> F:
    """Decorates a command with the options that `run` and `record` share."""
    sampling, timelines, timers, nodes = map(
        option_under, ("Sampling", "Timelines", "Timers", "Nodes")
    )
    return together(
        [
            click.option(
                "-o",
                "--output",
                type=click.Path(path_type=Path, readable=False),
                metavar="DIR",
                help="The recording, a new directory.  [default: PROGRAM.tausample]",
            ),
            sampling("--ebs/--no-ebs", default=None, help="Sample stacks.  [default: on]"),
            sampling(
                "-F",
                "--frequency",
                type=Number(0, min_open=True),
                metavar="HZ",
                help=f"Samples for each CPU second.  [default: {DEFAULT_FREQUENCY}]",
            ),
            sampling(
                "--ebs-period",
                type=Number(0, min_open=True),
                metavar="N",
                help="Microseconds between samples, in place of -F; or events of --ebs-source.",
            ),
            sampling("--ebs-source", metavar="EVENT", help="Sample on this counter, not on time."),
            sampling(
                "--metrics",
                multiple=True,
                metavar="A,B",
                help="Counters for timers and samples; see `tausample events`.",
            ),
            sampling(
                "--blocked/--no-blocked",
                default=True,
                help="Measure time off the CPU.  [default: on]",
            ),
            *(_option_for(flag) for each in registry.SETTINGS for flag in each.flags),
            timelines(
                "--trace/--no-trace", default=None, help="Record a timeline too.  [default: off]"
            ),
            timelines(
                "--trace-ranks",
                callback=_checked_list,
                metavar="LIST",
                help="Trace only these, as in 0-3,7; implies --trace.",
            ),
            timelines(
                "--max-size",
                callback=_size,
                metavar="SIZE",
                help="Stop tracing at this size on a node; profiling goes on.  [default: 1G]",
            ),
            timers(
                "--probe",
                "probes",
                multiple=True,
                metavar="[MODULE:]GLOB",
                help="Time these functions exactly. MODULE may be a source file. Repeats.",
            ),
            timers(
                "--select-file",
                type=click.Path(path_type=Path, readable=False),
                metavar="FILE",
                help="TAU's lists of routines and files to time or leave out.",
            ),
            timers(
                "--usdt",
                "markers",
                multiple=True,
                metavar="PROVIDER:NAME",
                help="Record these USDT markers as events. Repeats.",
            ),
            timers(
                "--throttle/--no-throttle",
                default=None,
                help="Stop timing hot, short functions.  [default: on]",
            ),
            timers(
                "--probe-budget",
                type=Number(0, min_open=True),
                default=100 * Throttle.budget,
                metavar="PERCENT",
                show_default=True,
                help="The share of a thread's time that uprobes may take.",
            ),
            timers(
                "--allow-node-slowdown",
                is_flag=True,
                help="Allow many uprobes in libc and the like, which slow every process's start.",
            ),
            timers(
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
            nodes("--rank-env", metavar="VAR", help="The variable that holds the rank."),
            nodes(
                "--collector-cpus",
                callback=_checked_list,
                metavar="LIST",
                help="Where the collector runs, as in 0,64.  [default: off the ranks' cores]",
            ),
            nodes(
                "--spool",
                type=click.Path(path_type=Path, readable=False),
                metavar="DIR",
                help="Write to this folder on each node, and copy to the recording at the end.",
            ),
            click.option(
                "--backend",
                type=click.Choice(["auto", "bpf", "perf"]),
                default="auto",
                help="An explicit backend fails rather than falls back.  [default: auto]",
            ),
        ]
    )(function)


def _with_sampling(tau: Options, given: dict[str, Any]) -> Options:
    """Returns TAU's options with the flags for sampling applied."""
    frequency, period = given["frequency"], given["ebs_period"]
    if frequency and period:
        raise click.UsageError("-F and --ebs-period both set the rate; give one.")
    source = counter_or_none(given["ebs_source"] or (None if frequency else tau.sample_source))
    if source and frequency:
        raise click.UsageError("-F is for sampling on time; with --ebs-source give --ebs-period.")
    sample_period = tau.sample_period
    events_in_period = tau.events_in_period if source == tau.sample_source else None
    if source and period:
        events_in_period = max(int(min(period, 1e15)), 1)
    elif frequency or period:
        microseconds = 1e6 / frequency if frequency else period
        sample_period = max(int(min(microseconds, 1e12) * 1e3), 1)
    is_asked_for = tau.is_sampling or bool(frequency or period or given["ebs_source"])
    return dataclasses.replace(
        tau,
        is_sampling=is_asked_for if given["ebs"] is None else given["ebs"],
        sample_period=sample_period,
        sample_source=source,
        events_in_period=events_in_period,
    )


def _overruled(given: dict[str, Any]) -> list[str]:
    """Returns the settings that flags replace. They are not read, so a bad one stops no run."""
    flags = {
        "TAU_EBS_PERIOD": given["frequency"] or given["ebs_period"],
        "TAU_SELECT_FILE": given["select_file"],
    }
    return [name for name, is_given in flags.items() if is_given]


def _metrics(lists: Sequence[str], settings: Sequence[str]) -> tuple[str, ...]:
    """Returns the counters in the lists of --metrics, or else in TAU's setting.

    The commas in cpu/event=1,umask=2/ do not separate names. Clocks are left out, because time is
    always measured.
    """
    names = [name.strip() for text in lists for name in re.findall(r"(?:/[^/]*/|[^,])+", text)]
    return tuple(
        n for n in dict.fromkeys(names if lists else settings) if n and n.upper() not in WALL_CLOCKS
    )


def to_options(given: dict[str, Any], programs: Sequence[str]) -> Options:
    """Returns the options that the flags in `given` and TAU's settings ask for together.

    `programs` are the command's words that may name the program. tau.conf may lie beside it.
    """
    from tausample.sampler.settings import select_file, tau_settings

    settings = tau_settings.find(programs, os.environ, _overruled(given))
    select_path, tau = tau_settings.select_path(settings), tau_settings.to_options(settings)

    def flag(name: str, setting: bool) -> bool:
        return setting if given.get(name) is None else bool(given[name])

    select_path = given["select_file"] or select_path
    chosen = select_file.read(select_path) if select_path else None
    throttle = dataclasses.replace(
        tau.throttle, is_on=flag("throttle", tau.throttle.is_on), budget=given["probe_budget"] / 100
    )
    options = dataclasses.replace(
        _with_sampling(tau, given),
        output=given["output"],
        measures_waits=given["blocked"],
        traces=flag("trace", tau.traces or bool(given["trace_ranks"])),
        trace_ranks=given["trace_ranks"],
        max_trace_size=given["max_size"] or tau.max_trace_size,
        metrics=_metrics(given["metrics"], tau.metrics),
        probes=given["probes"],
        markers=given["markers"],
        select_file=chosen,
        may_slow_the_node=given["allow_node_slowdown"],
        throttle=throttle,
        by_call_site=flag("call_sites", tau.by_call_site),
        delay=min(given["delay"], 1e8),
        starts_paused=flag("start_paused", False),
        preloads=flag("preload", True),
        backend=given["backend"],
        rank_variable=given["rank_env"],
        collector_cpus=given["collector_cpus"],
        spool=given["spool"],
    )
    if given["max_size"] and not options.traces and given["trace"] is None:
        raise click.UsageError("--max-size limits a trace; add --trace.")
    if options.by_call_site:
        options.presentation["call_sites"] = True
    if options.profile_directory:
        from tausample.cli import profile_directory

        profile_directory.check(options.profile_directory)
    for source in registry.SETTINGS:
        options = source.read(given, settings).added_to(options)
    warnings = (*settings.all_notes(), *(chosen.warnings if chosen else ()))
    return dataclasses.replace(options, warnings=warnings)
