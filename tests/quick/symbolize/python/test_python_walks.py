"""The C walk over Python frames: in this Python, and in damaged memory of every layout."""

import sys

import pytest
from support import python_frames
from support.python_memory import BASE, SIZE, Memory

from tausample.symbolize.python import reading
from tausample.symbolize.python.layouts import LAYOUTS
from tausample.symbolize.python.reading import Result

PLACES = [("inner", "app.py", 20), ("outer", "app.py", 10)]


@pytest.fixture(scope="module")
def seen():
    return python_frames.see_all(sys.executable)


@pytest.fixture(params=LAYOUTS, ids=lambda key: f"3.{key[0]}{'t' if key[1] else ''}")
def memory(request):
    memory = Memory(LAYOUTS[request.param])
    assert memory.places() == PLACES
    return memory


@pytest.mark.parametrize("case", python_frames.CASES)
def test_a_blocked_thread_has_the_frames_that_it_sees_itself(seen, case):
    python_frames.check_stack(seen[case], case, sys.version_info.minor)


def test_a_cycle_of_frames_is_refused(memory):
    memory.put(memory.outer + memory.layout.frame_previous, memory.inner)
    assert memory.read_stack().result == Result.BROKEN


def test_a_cycle_of_threads_is_refused(memory):
    memory.put(memory.state + memory.layout.thread_next, memory.state)
    memory.put(memory.state + memory.layout.thread_pthread, 0)
    assert memory.read_stack().result == Result.BROKEN


def test_an_object_of_another_type_is_not_taken_for_code(memory):
    memory.put(memory.code + memory.layout.object_type, BASE)
    assert memory.read_stack().result == Result.BROKEN


def test_an_instruction_outside_the_bytecode_is_refused(memory):
    memory.put(memory.inner + memory.layout.frame_instruction, BASE)
    assert memory.read_stack().result == Result.BROKEN


def test_a_caller_in_no_mapping_is_reported(memory):
    memory.put(memory.inner + memory.layout.frame_previous, BASE + SIZE)
    assert memory.read_stack().result == Result.UNREADABLE


def test_a_frame_that_is_being_set_up_is_left_to_its_caller(memory):
    layout = memory.layout
    if layout.code_first_traceable:
        memory.put(memory.code + layout.code_first_traceable, 1, 4)
        assert memory.places() == PLACES[1:]
    else:
        memory.put(memory.inner + layout.frame_instruction, b"\xff" * 4)
        assert memory.places() == PLACES


def test_a_key_follows_the_contents_and_not_the_addresses(memory):
    before, field = memory.read_stack().stack, memory.code + memory.layout.code_name
    memory.put(field, name := memory.text("inner"))
    assert memory.read_stack().stack == before
    memory.put(name + memory.layout.text_ascii_data, b"other")
    assert memory.read_stack().stack != before and memory.places()[0].function == "other"


def test_a_reader_that_times_out_is_not_taken_for_a_broken_stack(memory):
    def read(address, size):
        raise TimeoutError

    packed = memory.layout.packed_with(runtime=BASE, runtime_size=0, code_type=0)
    with pytest.raises(TimeoutError):
        reading.read_stack(packed, tid=0, own_tid=1, read=read)
