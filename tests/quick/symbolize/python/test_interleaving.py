"""The order of Python and native frames. Stacks are written outermost first."""

import pytest

from tausample.recording.schema import End
from tausample.sampler.snapshot.observations import Observation
from tausample.symbolize.python.interleaving import Part, interleave
from tausample.symbolize.python.stacks import PythonStack

PARTS = {"loop": Part.LOOP, "py": Part.INTERPRETER, "libc": Part.SYSTEM, "greenlet": Part.GREENLET}
START = "py libc py "


def joined(native, python, *, is_embedded=False, keeps_interpreter=False):
    """A bar ends a run, and `...` begins a stack that is cut."""
    names = native.removeprefix("...").split()[::-1]
    runs = [run.split()[::-1] for run in python.removeprefix("...").split("|")][::-1]
    found = interleave(
        [(PARTS.get(name, Part.OTHER), name) for name in names],
        runs,
        is_native_whole=not native.startswith("..."),
        is_python_whole=not python.startswith("..."),
        is_embedded=is_embedded,
        keeps_interpreter=keeps_interpreter,
        gap="?",
    )
    return found and ("" if found.is_whole else "... ") + " ".join(found.frames)


@pytest.mark.parametrize(
    ("native", "python", "expected"),
    [
        (START + "loop py", "a b", "a b"),
        (START + "loop py numpy blas libc", "a b", "a b numpy blas libc"),
        (START + "loop py quad py loop py libc", "a b | f", "a b quad f libc"),
        (START + "loop quad loop py loop", "a | f | g", "a quad f g"),
        # The innermost loop has not linked its frame yet, or has only its marker left.
        (START + "loop quad py loop", "a b", "a b quad"),
        (START + "loop quad loop libc", "a b", "a b quad libc"),
        (START + "loop quad loop py loop", "a | | __del__", "a quad __del__"),
        # A greenlet begins at its own function. The outer loops are of whoever started it.
        (START + "loop greenlet py loop py", "g h", "g h"),
        (START + "loop greenlet loop numpy", "g", "g numpy"),
        (START + "loop greenlet loop greenlet", "g", "g greenlet"),
        (START + "loop greenlet loop libev greenlet gevent loop libc", "g", "g libc"),
        (START + "loop greenlet loop quad loop", "g | f", "g quad f"),
        (START + "loop greenlet loop quad loop", "g", "g quad"),
        ("... stale greenlet py loop", "g", "g"),
        # A function that greenlet calls with no switch, such as a tracer, keeps its callers.
        (START + "loop greenlet loop", "a | trace", "a greenlet trace"),
        # Other code that switches stacks.
        (START + "loop fiber loop numpy", "g", "g numpy"),
        (START + "loop fiber loop fiber loop", "g", "g"),
        # A thread that native code has started keeps its callers.
        ("libc worker py loop", "f", "libc worker f"),
        # Native stacks that are cut.
        ("... py loop quad loop", "a | b | f", "a b quad f"),
        ("... blas kernel", "a | b", "a b ? blas kernel"),
        ("... quad loop", "a | f", "a ? quad f"),
        ("... py loop numpy", "a", "a numpy"),
        ("... worker loop", "f", "... worker f"),
        ("...", "a | b", "a b"),
        # Python stacks that are cut.
        (START + "loop quad loop numpy", "... y z", "... y z numpy"),
        (START + "loop first loop second loop", "... y | z", "... y second z"),
        # No Python is running, whatever a stale thread state says.
        (START + "numpy", "a", None),
        (START + "loop", "|", None),
    ],
)
def test_frames_come_in_the_order_of_their_calls(native, python, expected):
    assert joined(native, python) == expected


def test_an_embedding_program_keeps_its_own_frames():
    native = "start libc main py loop py work"
    assert joined(native, "a b", is_embedded=True) == "start libc main a b work"
    assert joined("... py loop py work", "a | b", is_embedded=True) == "... a b work"


def test_the_interpreters_frames_stay_if_asked_for():
    found = joined(START + "loop py quad loop py", "a b | f", keeps_interpreter=True)
    assert found == START + "loop a b py quad loop f py"


def test_a_greenlet_has_none_of_its_starters_frames_under_any_option():
    native = "start libc main py loop py greenlet py loop py"
    assert joined(native, "g", is_embedded=True) == "g"
    assert joined(native, "g", keeps_interpreter=True) == "loop g py"


@pytest.mark.parametrize(("between", "fits"), [(Part.GREENLET, True), (Part.INTERPRETER, False)])
def test_a_snapshots_sample_in_a_greenlet_fits_its_reading(between, fits):
    sample = Observation((), End.ROOT, "R", (Part.OTHER, Part.LOOP, between, Part.LOOP))
    assert sample.fits(PythonStack.unknown(loops=1)) == fits
