"""Finds the command, and turns every failure into one message."""

import importlib
import io
import os
import shlex
import shutil
import signal
import sys
import warnings
from typing import NoReturn

import click

from tausample import __version__, interrupts
from tausample.cli.output.console import Console
from tausample.errors import TausampleError
from tausample.sampler.system import inherited

_COMMANDS = (
    "check",
    "compare",
    "config",
    "daemon",
    "events",
    "export",
    "info",
    "record",
    "report",
    "run",
    "stacks",
    "status",
    "symbolize",
    "top",
    "view",
    "wrap",
)


class _Commands(click.Group):
    """The group of subcommands. It imports only the one asked for, as every rank starts one."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            self.commands = dict.fromkeys(_COMMANDS, self)  # for click's "Did you mean"
            return None
        module = importlib.import_module(f"tausample.cli.commands.{cmd_name}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing and shutil.which(args[0]):
            ctx.fail(
                f"No such command '{args[0]}'. "
                f"To profile that program, write `tausample run -- {shlex.join(args)}`."
            )
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tausample")
def tausample() -> None:
    """Profile HPC programs with no rebuild: timers, source lines and the kernel in one tree.

    \b
      tausample run --probe solve -- mpirun -np 2 ./app
      tausample report mpirun.tausample
    """


def _as_sentence(text: str) -> str:
    line = " ".join(text.split())
    return line if line.endswith((".", "?", "?)")) else f"{line}."


def _restore_default_warnings() -> None:
    """Undoes PYTHONWARNINGS and PYTHONDEVMODE, which are meant for the profiled program.

    From Python 3.12 they would print a warning whenever the collector forks while it has threads.
    """
    if sys.warnoptions and not os.environ.get("TAUSAMPLE_DEBUG"):
        warnings.resetwarnings()
        for hidden in DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning:
            warnings.simplefilter("ignore", hidden)


def _usage_error(error: click.ClickException) -> TausampleError:
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "tausample"
    return TausampleError(_as_sentence(error.format_message()), f"See `{command} --help`.")


def main() -> NoReturn:
    """Runs the command line, and exits with the command's status."""
    inherited.state()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, we could not wait for a child
    # numpy's BLAS threads would compete with the profiled program. It gets the original setting.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    _restore_default_warnings()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    own_failure = 125 if sys.argv[1:2] == ["run"] else 2
    try:
        interrupts.check()
        arguments = sys.argv[1:] or ["--help"]
        status = tausample.main(arguments, prog_name="tausample", standalone_mode=False) or 0
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (click.Abort, KeyboardInterrupt):
        interrupts.die()
    except Exception as error:
        interrupts.check()  # an import may have turned it into this error
        Console().failure(_usage_error(error) if isinstance(error, click.ClickException) else error)
        status = getattr(error, "status", own_failure)
        if isinstance(error, OSError):  # output that could not be written would be tried again
            os._exit(status)
    sys.exit(status)
