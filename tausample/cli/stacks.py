"""tausample stacks"""

import click


@click.command("stacks")
def command() -> None:
    """Print every thread's present stack."""
    raise NotImplementedError
