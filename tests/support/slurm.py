"""A private Slurm from Debian's slurmctld, slurmd and slurm-client. It needs root.

    from support.slurm import slurm  # the fixture; or `with Slurm(*lines) as slurm:`

    slurm.run("srun", "-n4", "--mpi=pmix", program)
    start(*slurm.prefix, *as_ordinary_user(), "srun", ...)

It lives on the loopback of a network namespace of its own, so several can run at once, and it
needs no munge. It makes no cgroups. Each node claims 8 CPUs, whatever the machine has.

Open MPI's programs run with `--mpi=pmix`, and MPICH's with `--mpi=pmi2`. Across nodes, Open
MPI also needs OMPI_MCA_btl=self,vader,tcp and OMPI_MCA_btl_tcp_if_include=lo.
"""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import as_ordinary_user, cannot_run_here, wait_until

_SETTINGS = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
ReturnToService=2
FirstJobId={first_job}
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n.tmp
PartitionName=all Nodes=ALL Default=YES
"""


def as_job_owner():
    """A prefix for srun: an ordinary user, unless their tasks could not read this checkout."""
    prefix = as_ordinary_user()
    return [] if any("dac_read_search" in word for word in prefix) else prefix


class Slurm:
    """`settings` are more lines for slurm.conf. The nodes are node1, node2 and so on: each has
    that host name, and all see the same files and, unless `are_apart`, the same processes."""

    def __init__(self, *settings, nodes=1, are_apart=False):
        self.nodes = [f"node{number + 1}" for number in range(nodes)]
        self._settings = settings
        self._namespaces = ["--uts", "--pid", "--fork", "--mount-proc"] if are_apart else ["--uts"]
        self._daemons = []
        self._network = None

    def __enter__(self):
        if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "srun", "ip"))):
            cannot_run_here("needs root, slurmctld, slurmd, slurm-client and iproute2")
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        try:
            self._configure()
            self._make_network()
            self._start("slurmctld", "slurmctld", "-D")
            wait_until(lambda: self._says("slurmctld", "Running as primary"), "slurmctld is up")
            for node in self.nodes:
                # The shell stays, to reap the steps.
                named = ("unshare", *self._namespaces, "sh", "-c", 'hostname $0 && "$@"; :', node)
                self._start(node, *named, "slurmd", "-D", "-N", node)
            wait_until(self._is_idle, "the nodes are up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # Steps detach from slurmd, but nothing leaves the namespace.
        wait_until(lambda: not self._kill_all(), "Slurm has ended")
        for daemon in self._daemons:
            daemon.communicate()
        if self._network is not None:
            os.close(self._network)
        shutil.rmtree(self.folder)

    def run(self, *command, status=0, **options):
        options = {"stdin": subprocess.DEVNULL, "timeout": 120, **options}
        command = list(map(str, [*self.prefix, *command]))
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert status is None or result.returncode == status, result.stderr + self.logs()
        return result

    def logs(self):
        return "".join(log.read_text() for log in sorted(self.folder.glob("*.log")))

    def _configure(self):
        self.folder.chmod(0o755)
        (self.folder / "state").mkdir()
        for node in self.nodes:
            (self.folder / node).mkdir()
            (self.folder / f"{node}.tmp").mkdir()
        nodes = [
            f"NodeName={node} NodeAddr=127.0.0.1 Port={6818 + number} CPUs=8"
            for number, node in enumerate(self.nodes)
        ]
        # Jobs are found by their numbers, so those of another Slurm on this machine must differ.
        common = _SETTINGS.format(folder=self.folder, first_job=random.randrange(1, 60_000) * 1000)
        lines = [*nodes, common, *self._settings, ""]
        (self.folder / "slurm.conf").write_text("\n".join(lines))
        # slurmd loads a cgroup plugin even if nothing uses it, and v2's would make cgroups at once.
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")

    def _make_network(self):
        # Without an address besides 127.0.0.1, getaddrinfo takes IPv4 to be missing.
        script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && read _"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["unshare", "--net", "sh", "-c", script], **pipes) as maker:
            if not maker.stdout.readline():
                cannot_run_here("cannot make a network namespace")
            self._network = os.open(f"/proc/{maker.pid}/ns/net", os.O_RDONLY)
        self.prefix = [
            *("nsenter", f"--net=/proc/{os.getpid()}/fd/{self._network}"),
            *("env", f"SLURM_CONF={self.folder}/slurm.conf"),
        ]

    def _start(self, name, *command):
        with open(self.folder / f"{name}.log", "w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons.append(subprocess.Popen([*self.prefix, *command], cwd="/", **streams))

    def _says(self, name, text):
        assert all(daemon.poll() is None for daemon in self._daemons), self.logs()
        return text in (self.folder / f"{name}.log").read_text()

    def _is_idle(self):
        if not all(self._says(node, "slurmd started") for node in self.nodes):
            return False
        return self.run("sinfo", "-Nho", "%t").stdout.split() == ["idle"] * len(self.nodes)

    def _kill_all(self):
        """Returns how many processes were still in the namespace."""
        if self._network is None:
            return 0
        count, network = 0, os.fstat(self._network)
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.path.samestat((process / "ns/net").stat(), network):
                    os.kill(int(process.name), signal.SIGKILL)
                    count += 1
        return count


@pytest.fixture(scope="module")
def slurm():
    with Slurm() as cluster:
        yield cluster
