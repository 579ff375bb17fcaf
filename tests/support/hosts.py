"""Four hosts, alpha to delta: network, UTS and mount namespaces, joined by a bridge. Needs root.

Run as a script, it is their remote shell: `serve SOCKET` on a host, and `call FOLDER HOST COMMAND`.
As with ssh, the command runs as its caller's user, gets a fresh environment, and does not descend
from its caller.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

ADDRESSES = {
    host: f"192.0.2.{number}" for number, host in enumerate(("alpha", "beta", "gamma", "delta"), 1)
}
_KEPT = ("HOME", "PATH", "PYTHONPATH", "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM")


class Hosts:
    """Starts the hosts, and runs commands on them through a stand-in for rsh."""

    def __init__(self, folder):
        self.folder, self._servers = folder, {}
        folder.chmod(0o755)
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
            (self.folder / host).chmod(0o666)  # for the ordinary user
        bridge = ["link add eth0 type bridge"]
        for host in list(ADDRESSES)[1:]:
            peer = f"peer name eth0 netns {self._servers[host].pid}"
            bridge += [f"link add {host} type veth {peer}", f"link set {host} master eth0 up"]
        for host, address in ADDRESSES.items():
            steps = [f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up", ""]
            lines = "\n".join(bridge + steps if host == "alpha" else steps)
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


def become_peer(connection):
    """Takes the user and group of whoever has connected, as a daemon does that runs as root."""
    _, uid, gid = struct.unpack(
        "iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    if uid != os.geteuid():
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)
        os.environ.update(HOME="/nonexistent", XDG_CACHE_HOME=f"/tmp/tausample-tests-cache-{uid}")


def _serve(path):
    listener = socket.create_server(path, family=socket.AF_UNIX)
    print(flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as caller:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                command, (stdin, stdout, stderr), _, _ = socket.recv_fds(caller, 1 << 16, 3)
                become_peer(caller)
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
