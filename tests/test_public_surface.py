"""What programs may rely on. A line of public_surface.txt never goes; a new one is deliberate."""

import inspect
import os
import subprocess
import typing
from pathlib import Path

import click
import msgspec.inspect
from support import ROOT, Recording, tausample

import tausample as library
from tausample.bpf import events, hit_costs, layouts
from tausample.cli.main import tausample as root_command
from tausample.daemon import protocol

PINNED = Path(__file__).with_name("public_surface.txt")
RECORDING = Path(__file__).with_name("recordings") / "1"
ON_THE_WIRE = ("MARKER", "PROBE", "ROW", "RULE", "SAMPLE", "SITE", "SLOT", "TRACED")


def flags():
    context = click.Context(root_command)
    for name in root_command.list_commands(context):
        yield f"command {name}"
        for each in root_command.get_command(context, name).params:
            if isinstance(each, click.Option):
                for flag in (*each.opts, *each.secondary_opts):
                    yield f"command {name} {flag}{'' if each.is_flag else ' VALUE'}"
                for choice in getattr(each.type, "choices", ()):
                    yield f"command {name} {each.opts[-1]} {choice}"


def json_keys():
    for key, value in Recording(RECORDING).info.items():
        yield f"info --json {key}"
        if key in ("io", "samples", "trace", "waits"):
            yield from (f"info --json {key}.{inner}" for inner in value)


def python_names(name, thing):
    yield f"python {name}"
    if inspect.isroutine(thing):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            default = "" if each.default is each.empty else f"={each.default!r}"
            where = "*" if each.kind == each.KEYWORD_ONLY else place
            yield f"python {name}({where}: {each.name}{default})"
    elif hasattr(thing, "columns") and not name.endswith(("breakdown", "study.events", "y.setup")):
        yield from (f"python {name}[{column}]" for column in thing.columns)


def python():
    for name in library.__all__:
        yield from python_names(f"tausample.{name}", getattr(library, name))
    profile = library.load(RECORDING)
    results = {"profile": profile, "comparison": library.compare(profile, profile)}
    results["study"] = library.scaling([profile.select(ranks=0), profile])
    for owner, result in results.items():
        for name in (name for name in dir(result) if not name.startswith("_")):
            yield from python_names(f"{owner}.{name}", getattr(result, name))


def c_functions():
    """Those that only our own libraries call are not public, nor is MPI's list ours."""
    runtime = ROOT / "tausample/runtime/libtausample.so"
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", runtime], text=True)
    for name in listing.split():
        if "WRAPPERS" not in name and not name.startswith(("tausample_", "__gmon")):
            yield f"c {name}"


def fields_within(kind):
    """Of a type as msgspec describes it, and of those that it holds."""
    for place, field in enumerate(getattr(kind, "fields", ())):
        name = f"{field.name} at {place}" if issubclass(kind.cls, tuple) else field.name
        yield f"daemon {kind.cls.__name__}.{name}{'' if field.required else ', optional'}"
        yield from fields_within(field.type)
    inner = [getattr(kind, name, None) for name in ("item_type", "value_type")]
    for each in filter(None, [*inner, *getattr(kind, "types", ())]):
        yield from fields_within(each)


def daemon_protocol():
    kinds = [each for each in vars(protocol).values() if isinstance(each, type(msgspec.Struct))]
    kinds = [each for each in kinds if each not in (msgspec.Struct, protocol.Message)]
    for kind in (*kinds, *typing.get_args(events.Event), hit_costs.HitCosts):
        yield f"daemon {kind.__name__}"
        yield from fields_within(msgspec.inspect.type_info(kind))
    for name in ON_THE_WIRE:
        layout = getattr(layouts, name)
        places = " ".join(f"{field}@{at}" for field, (_, at) in (layout.fields or {}).items())
        yield f"daemon {name}: {layout.itemsize} bytes {places}".strip()


def surface():
    return {*flags(), *json_keys(), *python(), *c_functions(), *daemon_protocol()}


def test_the_public_surface_is_the_pinned_one():
    present, pinned = surface(), set(PINNED.read_text().splitlines())
    assert not sorted(pinned - present), "these have been promised"
    assert not sorted(present - pinned), f"if these are meant to be public, add them to {PINNED}"


def completions(*words):
    line = {"COMP_WORDS": " ".join(["tausample", *words]), "COMP_CWORD": str(len(words))}
    answer = tausample(env=os.environ | line | {"_TAUSAMPLE_COMPLETE": "bash_complete"})
    return answer.stdout.split()


def test_the_shell_completes_commands_choices_programs_and_files():
    assert completions("re") == ["plain,record", "plain,report"]
    assert completions("export", "--format", "perf") == ["plain,perfetto"]
    assert "plain,mpirun" in completions("run", "--", "mpiru")
    assert completions("run", "--", "mpirun", "mpiru") == ["file,mpiru"]


def test_help_cuts_no_commands_summary_short():
    assert "...\n" not in tausample("--help").stdout.partition("Commands:")[2]
