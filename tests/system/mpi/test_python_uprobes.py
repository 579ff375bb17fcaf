"""Under `record`, uprobes time MPI, and BPF finds the Python line of each call."""

import sys

from support import read_until, tausample

SCRIPT = """\
from mpi4py import MPI
def meet(times):
    for _ in range(times):
        MPI.COMM_WORLD.Barrier()
print("ready", flush=True)
input()
meet(30)
for _ in range(7):
    MPI.COMM_WORLD.Barrier()
"""


def test_each_python_line_is_a_call_site(bpf, start, folder):
    (folder / "meeting.py").write_text(SCRIPT)
    program = start(sys.executable, "meeting.py")
    read_until(program.stdout, "ready")
    recorder = bpf.attach(start, program.pid, "-o", "out", "--probe", "MPI_Barrier")
    program.communicate("\n")
    assert recorder.wait() == 0
    lines = tausample("report", "out", "--view", "mpi").stdout.splitlines()
    print("\n".join(lines))
    for site, calls in (("meet [{meeting.py} {4}]", "30"), ("<module> [{meeting.py} {9}]", "7")):
        assert any(site in line and calls in line.split() for line in lines), site
