"""Where Python's part of the command begins. It imports little until it can deal with Ctrl-C."""

import sys


def _run_command() -> None:
    from tausample import interrupts

    interrupts.catch()
    from tausample.sampler.system import inherited

    state = inherited.state()
    if sys.argv[1:2] == ["run"]:
        state.stop_timers()
    inherited.reserve_closed_streams()
    state.restore_mask()  # the launcher has blocked SIGINT
    from tausample.cli.main import main

    try:
        main()
    finally:
        interrupts.stop_catching()


def main() -> None:
    try:
        _run_command()
    except BaseException as error:
        from tausample import interrupts

        if not interrupts.is_cause_of(error):
            raise
        interrupts.say_so()
        interrupts.die()


if __name__ == "__main__":
    main()
