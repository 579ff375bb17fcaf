"""Runs under the Python that has BCC, which may be old: loads a program, and holds it until EOF."""

import importlib
import json
import os
import sys

os.dup2(1, 2)
text = json.loads(sys.stdin.readline())
try:
    program = importlib.import_module("bcc").BPF(text=text)
    count = sum(
        len(getattr(program, kind + "_fds", ()))
        for kind in ("kprobe", "tracepoint", "raw_tracepoint", "kfunc_entry", "kfunc_exit")
    )
    print("attached" if count else "it has no kprobe__, kretprobe__, TRACEPOINT_PROBE or the like")
except Exception as error:
    print(error)
sys.stdout.flush()
for stream in (1, 2):
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
sys.stdin.read()
