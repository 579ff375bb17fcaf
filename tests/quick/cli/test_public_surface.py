"""What programs may rely on. A line of public_surface.txt never goes; a new one is deliberate."""

import inspect
import os
import subprocess
from pathlib import Path

import click
from support import RECORDINGS, Recording, tausample

import tausample as library
from tausample import runtime
from tausample.cli.main import tausample as root_command

PINNED = Path(__file__).with_name("public_surface.txt")
RECORDING = RECORDINGS / "1"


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
    """Those that only our own libraries, the loader or a sanitizer call are not public."""
    libraries = [runtime.LIBRARY, runtime.TAU_LIBRARY]
    for line in subprocess.check_output(
        ["nm", "-D", "--defined-only", *libraries], text=True
    ).splitlines():
        name = line.partition(" T ")[2]
        if name and not name.startswith(("tausample_", "__gmon", "__asan")):
            yield f"c {name}"


def surface():
    return {*flags(), *json_keys(), *python(), *c_functions()}


def test_the_public_surface_is_the_pinned_one(request):
    present, pinned = surface(), set(PINNED.read_text().splitlines())
    if request.config.getoption("--update-golden"):  # it adds lines, and never removes one
        pinned |= present
        PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned)))
    assert not sorted(pinned - present), "these have been promised"
    assert not sorted(present - pinned), "if these are meant to be public, `make update-golden`"


def completions(*words):
    line = {"COMP_WORDS": " ".join(["tausample", *words]), "COMP_CWORD": str(len(words))}
    answer = tausample(env=os.environ | line | {"_TAUSAMPLE_COMPLETE": "bash_complete"})
    return answer.stdout.split()


def test_the_shell_completes_commands_choices_programs_and_files():
    assert completions("re") == ["plain,record", "plain,report"]
    assert completions("export", "--format", "perf") == ["plain,perfetto"]
    assert "plain,uname" in completions("run", "--", "unam")
    assert completions("run", "--", "uname", "unam") == ["file,unam"]


def test_help_cuts_no_commands_summary_short():
    assert "...\n" not in tausample("--help").stdout.partition("Commands:")[2]
