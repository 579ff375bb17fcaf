"""tausample check"""

import click


@click.command("check")
def command() -> int:
    """Say what this machine allows, and how to get the rest. Exits with 1 if it cannot record."""
    from tausample.sampler.capabilities import survey

    findings = survey()
    for finding in findings:
        print(f"{'yes' if finding.works else 'no':<4}{finding.feature}")
        if finding.detail:
            print(f"      {finding.detail}")
    return 0 if findings[0].works else 1
