"""Lists a command's many options under headings."""

from collections.abc import Callable

import click

from tausample.cli.options.common import F


class _Option(click.Option):
    heading = ""


def option_under(heading: str) -> Callable[..., Callable[[F], F]]:
    """Returns a replacement for `click.option`, whose options --help lists under `heading`."""
    kind = type("Option", (_Option,), {"heading": heading})
    return lambda *names, **settings: click.option(*names, cls=kind, **settings)


class Command(click.Command):
    """A command whose --help groups the options by their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (record := each.get_help_record(ctx)):
                sections.setdefault(getattr(each, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=24)
