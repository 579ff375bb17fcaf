"""tausample view"""

import click


@click.command("view")
def command() -> None:
    """Open a profile in the browser."""
    raise NotImplementedError
