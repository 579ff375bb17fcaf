"""tausample compare"""

import click


@click.command("compare")
def command() -> None:
    """Compare runs."""
    raise NotImplementedError
