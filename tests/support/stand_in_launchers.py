"""Stand-ins for the launchers whose ranks are started by a daemon: Flux, PALS, and an unknown one.

    command(hosts, "flux", ranks=5)     # the first three ranks run on alpha, the others on beta

The command sends its environment to a shepherd on each host, which does not descend from it. It
also serves PMI-1, so MPICH's programs run. What Flux sets and waits for follows src/shell in
flux-core. PALS's variables are those that public job scripts and logs show. Since no manual says
what PALS waits for, it does the worst here: it kills all that is left when the ranks have ended.
"""

import contextlib
import ctypes
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

_HOSTS = ("alpha", "beta")
_COMMANDS = {"flux": "flux-job", "pals": "mpiexec", "pals-pmix": "mpiexec"}
_PR_SET_CHILD_SUBREAPER = 36
_FLUX_EXIT_TIMEOUT = 30


def command(hosts, kind, ranks=4):
    """`kind` is flux, pals, pals-pmix, pmi, or the name of the only variable that a rank gets."""
    script = hosts.folder / _COMMANDS.get(kind, "launch")
    if not script.exists():
        source = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
        script.write_text(f"#!{sys.executable} -IS\n{source}\n")
        script.chmod(0o755)
    return [script, "launch", hosts.folder, kind, ranks]


def _variables(job, node, rank):
    kind, size, local = job["kind"], job["size"], job["places"][node]
    pmi = {"PMI_RANK": rank, "PMI_SIZE": size}
    pals = {"PALS_APID": job["id"], "PALS_RANKID": rank, "PALS_NODEID": node}
    pals |= {"PALS_LOCAL_RANKID": local.index(rank), "PALS_LOCAL_SIZE": len(local)}
    flux = {"FLUX_JOB_ID": f"\u0192{job['id']}", "FLUX_JOB_ID_PATH": f"/\u0192{job['id']}"}
    flux |= {"FLUX_JOB_SIZE": size, "FLUX_JOB_NNODES": len(_HOSTS)}
    flux |= {"FLUX_TASK_RANK": rank, "FLUX_TASK_LOCAL_ID": local.index(rank)}
    return {
        "flux": flux | pmi,
        "pals": pals | pmi | {"PMI_LOCAL_SIZE": len(local)},
        "pals-pmix": pals | {"PALS_PMI": "pmix", "PMIX_RANK": rank, "PMIX_NAMESPACE": job["id"]},
        "pmi": pmi,
    }.get(kind, {kind: rank})


def _serve_pmi(connection, size, values, barrier):
    """Answers one rank in the wire protocol of Flux's RFC 13."""
    with connection, connection.makefile("r") as lines:
        for line in lines:
            asked = dict(word.split("=", 1) for word in line.split())
            if asked["cmd"] == "put":
                values[asked["key"]] = asked["value"]
            elif asked["cmd"] == "barrier_in":
                barrier.wait()
            value = values.get(asked.get("key"))
            answer = {
                "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
                "get_maxes": "maxes kvsname_max=64 keylen_max=64 vallen_max=1024",
                "get_appnum": "appnum appnum=0",
                "get_my_kvsname": "my_kvsname kvsname=job",
                "get_universe_size": f"universe_size size={size}",
                "put": "put_result rc=0",
                "get": f"get_result rc=0 value={value}" if value else "get_result rc=-1 msg=none",
                "barrier_in": "barrier_out",
                "finalize": "finalize_ack",
            }[asked["cmd"]]
            connection.sendall(f"cmd={answer}\n".encode())


def _accept_ranks(listener, size):
    state = size, {"PMI_process_mapping": f"(vector,(0,1,{size}))"}, threading.Barrier(size)
    while True:
        arguments = listener.accept()[0], *state
        threading.Thread(target=_serve_pmi, args=arguments, daemon=True).start()


def _start_shepherd(daemons, folder, node):
    """Has a host's daemon, which is the remote shell of hosts.py, run it. Returns its status."""
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(f"{daemons}/{_HOSTS[node]}")
        shepherd = shlex.join([sys.executable, "-IS", __file__, "shepherd", folder, str(node)])
        socket.send_fds(daemon, [shepherd.encode()], [0, 1, 2])
        return daemon.recv(1)[0]


def _launch(daemons, kind, size, *program):
    size = int(size)
    half = (size + 1) // 2
    job = {"kind": kind, "size": size, "id": os.urandom(6).hex(), "program": program}
    job |= {"places": [list(range(half)), list(range(half, size))]}
    job |= {"environment": dict(os.environ), "directory": os.getcwd()}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_text(json.dumps(job))
        listener = socket.create_server(f"{folder}/pmi", family=socket.AF_UNIX, backlog=size)
        threading.Thread(target=_accept_ranks, args=(listener, size), daemon=True).start()
        threads = ThreadPoolExecutor(len(_HOSTS))
        calls = [threads.submit(_start_shepherd, daemons, folder, n) for n in range(len(_HOSTS))]
        sys.exit(max(call.result() for call in calls))


def _run_task(job, folder, node, rank):
    variables = {name: str(value) for name, value in _variables(job, node, rank).items()}
    with socket.socket(socket.AF_UNIX) as pmi:
        pmi.connect(f"{folder}/pmi")
        if "PMI_RANK" in variables:
            variables["PMI_FD"] = str(pmi.fileno())
        task = subprocess.Popen(
            job["program"],
            env=job["environment"] | variables,
            cwd=job["directory"],
            pass_fds=[pmi.fileno()],
            process_group=0,
            stderr=subprocess.PIPE if job["kind"] == "flux" else None,
        )
    for line in task.stderr or ():  # to Flux, a task has ended when its output has too
        os.write(2, line)
    return task.wait()


def _kill_what_is_left():
    lists = Path("/proc/self/task").glob("*/children")
    for pid in [pid for each in lists for pid in each.read_text().split()]:
        with contextlib.suppress(OSError):
            os.kill(int(pid), signal.SIGKILL)


def _shepherd(folder, node):
    job, node = json.loads(Path(folder, "job").read_text()), int(node)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    threads = ThreadPoolExecutor(job["size"])
    tasks = [threads.submit(_run_task, job, folder, node, rank) for rank in job["places"][node]]
    wait(tasks, return_when="FIRST_COMPLETED")
    timeout = _FLUX_EXIT_TIMEOUT if job["kind"] == "flux" else None
    if is_late := bool(wait(tasks, timeout).not_done):
        print("job.exception: a task exited and exit-timeout has expired", file=sys.stderr)
    _kill_what_is_left()
    os._exit(1 if is_late else max(abs(task.result()) for task in tasks))


if __name__ == "__main__":
    {"launch": _launch, "shepherd": _shepherd}[sys.argv[1]](*sys.argv[2:])
