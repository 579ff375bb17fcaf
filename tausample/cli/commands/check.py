"""`tausample check`, which tries out what this machine allows."""

import click


@click.command("check")
def command() -> int:
    """Say what this machine allows, and how to get the rest. Exits with 1 if it cannot record."""
    from tausample.sampler.session.capabilities import survey

    capabilities = survey()
    for each in capabilities:
        print(f"{'yes' if each.works else 'no':<4}{each.feature}")
        if each.detail:
            print(f"      {each.detail}")
    return 0 if capabilities[0].works else 1
