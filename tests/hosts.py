"""Two hosts, alpha and beta: network, UTS and mount namespaces, joined by a veth pair. Needs root.

Run as a script, it is their remote shell: `serve SOCKET` on a host, and `call FOLDER HOST COMMAND`.
As with ssh, the command gets a fresh environment and does not descend from its caller.
"""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

ADDRESSES = {"alpha": "192.0.2.1", "beta": "192.0.2.2"}
_KEPT = ("HOME", "PATH", "PYTHONPATH", "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM")


class Hosts:
    def __init__(self, folder):
        self.folder, self._servers = folder, {}
        names = "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        call = f'exec {sys.executable} -IS {__file__} call {folder} "$@"'
        self.rsh = self.script("rsh", call)

    def script(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)
        return self.folder / name

    def start(self):
        setup = 'hostname "$0" && mount --bind "$1" /etc/hosts && shift && exec "$@"'
        for host in ADDRESSES:
            serve = [sys.executable, "-IS", __file__, "serve", self.folder / host]
            command = ["unshare", "-num", "sh", "-c", setup, host, self.folder / "hosts", *serve]
            self._servers[host] = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                env={name: os.environ[name] for name in _KEPT if name in os.environ},
            )
            assert self._servers[host].stdout.readline()
        pair = f"link add eth0 type veth peer name eth0 netns {self._servers['beta'].pid}\n"
        for host, address in ADDRESSES.items():
            steps = f"address add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
            lines = pair * (host == "alpha") + steps
            subprocess.run([*self.on(host), "ip", "-b", "-"], input=lines, text=True, check=True)
        # The kernel reports a link as running up to a second later, and MPI may skip it so long.
        for host in ADDRESSES:
            show = [*self.on(host), "ip", "link", "show", "eth0"]
            while b"state UP" not in subprocess.check_output(show):
                pass

    def stop(self):
        for server in self._servers.values():
            server.kill()
            server.communicate()

    def on(self, host):
        """A prefix for commands."""
        return ["nsenter", "-t", str(self._servers[host].pid), "-n", "-u", "-m", "--wd=."]

    def mpirun(self, library, rsh=None):
        """For a command on alpha. The first two ranks run there, and the next two on beta."""
        rsh = rsh or self.rsh
        if library == "mpich":
            remote = ["-launcher", "rsh", "-launcher-exec", rsh, "-hosts", "alpha:2,beta:2"]
            # Over UCX's TCP, MPICH's own MPI_Finalize hangs in about one run of seven.
            return ["mpirun.mpich", *remote, "-genv", "UCX_TLS", "self,posix"]
        settings = {"plm_rsh_agent": rsh, "btl": "self,tcp", "oob_tcp_if_include": "eth0"}
        settings |= {"pml": "ob1", "mpi_yield_when_idle": 1}
        words = [word for pair in settings.items() for word in ("--mca", *pair)]
        return ["mpirun.openmpi", *words, "--bind-to", "none", "--host", "alpha:2,beta:2"]


def _serve(path):
    listener = socket.create_server(path, family=socket.AF_UNIX)
    print(flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as caller:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                command, (stdin, stdout, stderr), _, _ = socket.recv_fds(caller, 1 << 16, 3)
                streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
                result = subprocess.run(command, shell=True, start_new_session=True, **streams)
                caller.send(bytes([result.returncode & 255]))
                os._exit(0)


def _call(folder, host, *command):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(str(Path(folder, host)))
        socket.send_fds(server, [" ".join(command).encode()], [0, 1, 2])
        sys.exit(server.recv(1)[0])


if __name__ == "__main__":
    {"serve": _serve, "call": _call}[sys.argv[1]](*sys.argv[2:])
