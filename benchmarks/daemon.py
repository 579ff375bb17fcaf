"""What the daemon holds after hundreds of recordings, each of `true` with a probe."""

import ctypes
import os
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks import common
from tausample.bpf import libbpf
from tausample.sampler.system import procfs

_RECORDINGS = 500
_USER = ["setpriv", "--reuid=60001", "--regid=60001", "--clear-groups"]


def _map_count() -> int:
    count, number = 0, ctypes.c_uint32(0)
    while not libbpf.library().bpf_map_get_next_id(number.value, ctypes.byref(number)):
        count += 1
    return count


def _holdings(pid: int) -> list[str]:
    status = procfs.fields(f"/proc/{pid}/status")
    workers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    maps = _map_count()
    return [str(len(os.listdir(f"/proc/{pid}/fd"))), status["VmRSS"], str(len(workers)), str(maps)]


def measure() -> common.Rows:
    os.chmod(".", 0o777)
    socket = Path("socket").resolve()
    command = [*common.TAUSAMPLE, "daemon", "--socket", str(socket)]
    shutil.copy("/usr/lib/x86_64-linux-gnu/libc.so.6", ".")  # probes in the system's slow everybody
    variables = [
        f"TAUSAMPLE_SOCKET={socket}",
        f"HOME={os.getcwd()}",
        f"LD_LIBRARY_PATH={os.getcwd()}",
    ]
    served = [*_USER, "env", *variables, *common.TAUSAMPLE]
    served += ["run", "-o", str(common.OUTPUT), "--backend", "bpf", "--probe", "libc:exit", "--"]
    rows = [["Recordings", "Descriptors", "Resident memory", "Workers", "BPF maps on the machine"]]
    with open("log", "w") as log, subprocess.Popen(command, stderr=log) as daemon:
        try:
            while not socket.exists() and daemon.poll() is None:
                time.sleep(0.1)
            for count in range(1, _RECORDINGS + 1):
                common.record(served, ["true"])
                if count in (1, 10, 100, _RECORDINGS):
                    time.sleep(2)  # the kernel frees maps after a grace period
                    rows.append([str(count), *_holdings(daemon.pid)])
        finally:
            daemon.terminate()
    return rows
