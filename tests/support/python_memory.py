"""A made-up interpreter's memory, for what a real one does too briefly or never: being damaged."""

from tausample.symbolize.python import reading
from tausample.symbolize.python.descriptions import Codes
from tausample.symbolize.python.layouts import version_number

BASE, SIZE, TID = 0x10000, 0x4000, 77
_CODE_TYPE, _UNITS = 0x1234560, 8
_GLIBC_SELF, _GLIBC_TID = 0x10, 0x2D0
_COMPACT_ASCII, _OWNED_BY_C_STACK = 0b11001, 3


class Memory:
    """One thread, in which `outer` on line 10 has called `inner` on line 20."""

    def __init__(self, layout):
        self.layout, self.data, self._used = layout, bytearray(SIZE), 0
        self.runtime = self._new(layout.runtime_interpreters + 8)
        interpreter = self._new(max(layout.interpreter_threads, layout.interpreter_next) + 8)
        self.state, pthread = self._new(256), self._new(_GLIBC_TID + 8)
        self.put(self.runtime + layout.runtime_interpreters, interpreter)
        self.put(interpreter + layout.interpreter_threads, self.state)
        self.put(self.state + layout.thread_pthread, pthread)
        for offset, value in ((0, pthread), (_GLIBC_SELF, pthread), (_GLIBC_TID, TID)):
            self.put(pthread + offset, value)
        marker = 0
        if layout.version >= version_number(12):
            marker = self._new(layout.frame_size)
            self.put(marker + layout.frame_owner, _OWNED_BY_C_STACK, 1)
        self.outer, _ = self._frame("outer", 10, marker)
        self.inner, self.code = self._frame("inner", 20, self.outer)
        innermost = self.inner
        if layout.cframe_previous:
            innermost = self._new(32)
            self.put(innermost + layout.cframe_frame, self.inner)
            self.put(innermost + layout.cframe_previous, self._new(32))
        self.put(self.state + layout.thread_frame, innermost)

    def _new(self, size):
        address, self._used = BASE + self._used, self._used + (size + 15) // 16 * 16
        return address

    def put(self, address, value, size=8):
        data = value if isinstance(value, bytes) else value.to_bytes(size, "little")
        self.data[address - BASE : address - BASE + len(data)] = data

    def _sized(self, header_size, contents):
        address = self._new(header_size + len(contents))
        self.put(address + self.layout.object_length, len(contents))
        self.put(address + header_size, contents)
        return address

    def text(self, text):
        layout = self.layout
        address = self._sized(layout.text_ascii_data, text.encode())
        self.put(address + layout.text_state, _COMPACT_ASCII << layout.text_kind_shift, 4)
        return address

    def _frame(self, name, line, previous):
        layout = self.layout
        code, frame = self._new(layout.code_size + 2 * _UNITS), self._new(layout.frame_size)
        self.put(code + layout.object_type, _CODE_TYPE)
        self.put(code + layout.code_name, self.text(name))
        self.put(code + layout.code_file, self.text("app.py"))
        self.put(code + layout.code_table, self._sized(layout.bytes_data, b""))
        self.put(code + layout.code_first_line, line, 4)
        if layout.code_bytecode:
            self.put(code + layout.code_bytecode, self._sized(layout.bytes_data, bytes(2 * _UNITS)))
        else:
            self.put(code + layout.object_length, _UNITS)
            self.put(frame + layout.frame_instruction, code + layout.code_size)
        self.put(frame + layout.frame_code, code)
        self.put(frame + layout.frame_previous, previous)
        return frame, code

    def read_stack(self):
        def read(address, size):
            return bytes(self.data[address - BASE :][:size]) if address >= BASE else b""

        packed = self.layout.packed_with(runtime=self.runtime, runtime_size=0, code_type=_CODE_TYPE)
        return reading.read_stack(packed, tid=0, own_tid=TID, read=read)

    def places(self):
        """The places of its frames, innermost first; None if the walk fails."""
        found, codes = self.read_stack(), Codes()
        codes.learn(found.descriptions)
        if found.stack is None:
            return None
        runs = found.stack.runs(lambda key, at: codes.get(key).place_of(at))
        return [place for run in runs for place in run]
