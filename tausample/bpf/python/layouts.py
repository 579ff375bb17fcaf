"""The structures of programs/python/records.h, for Python. A test compares the two."""

import numpy as np

from tausample.backend.records import fields

INTERPRETER_BYTES = 96  # of struct ts_python_interpreter, which the backend only passes on
IMAGE = np.dtype([("interpreter", f"V{INTERPRETER_BYTES}"), *fields("u8", "code_start code_end")])
PROGRAM = np.dtype([("image", IMAGE), *fields("u8", "origin slot")])
