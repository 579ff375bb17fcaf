"""One client's recording in the daemon: a BpfBackend of its own, and the replies to requests."""

import contextlib
import os
import select
import threading

import numpy as np

from tausample.backend import events
from tausample.backend.python_maps import PythonMaps, PythonProgram
from tausample.backend.request import Owner
from tausample.backend.unwind_maps import UnwindMaps
from tausample.bpf import layouts, libbpf
from tausample.bpf.backend import BpfBackend
from tausample.catalog import backends
from tausample.daemon import peers, protocol, validation
from tausample.daemon.decoder import Confirm, Decoder
from tausample.daemon.log import log
from tausample.daemon.policy import Policy
from tausample.daemon.probing import Probing
from tausample.daemon.quotas import Account
from tausample.errors import TausampleError

# The range of kernel addresses, with five levels of page tables too. The values in the last page
# are negative error numbers, and are let through.
_KERNEL_ADDRESSES = (0xFF00 << 48, (1 << 64) - 4096)


class Recording:
    """An open recording. Making one validates the request and charges the user's quotas."""

    def __init__(
        self,
        message: protocol.Open,
        *,
        target: int,
        peer: peers.Peer,
        capabilities: int,
        policy: Policy,
        account: Account,
        confirm: Confirm,
    ) -> None:
        self._peer, self._policy, self._account = peer, policy, account
        self._values_withheld = 0
        self._clocks_lock = threading.Lock()
        request = message.request
        validation.check(request, policy)
        own_pids = [peer.pid, target] if peers.owns(peer, target) else [peer.pid]
        cpus = validation.cpus_for(message.cpus, own_pids)
        owner = Owner(
            pid=peer.pid,
            uid=peer.uid,
            gid=peer.gid,
            capabilities=capabilities,
            sees_kernel_frames=policy.kernel_frames,
            tracepoints=policy.tracepoints,
            kernel_functions=policy.kprobes,
            reserve_memory=account.reserve_memory,
        )
        with contextlib.ExitStack() as cleanup:
            keep = cleanup.enter_context
            cleanup.callback(account.end_recording)
            # Nobody knows a counter's rate beforehand, so it is held to a share of the user's.
            self._counter_rate = max(policy.max_rate // 2, 1) if request.source else 0
            account.begin_recording(target, validation.rate_of(request) or self._counter_rate)
            decoder = None
            if request.may_probe:
                decoder = keep(contextlib.closing(Decoder(policy.decoder_id(), confirm)))
            backend = self._backend = keep(contextlib.closing(BpfBackend(cpus, request, owner)))
            self._probing = None
            if backend.uprobes and decoder:
                self._probing = Probing(
                    kernel=backend.uprobes,
                    processes=backend.processes,
                    decoder=decoder,
                    account=account,
                    peer=peer,
                    policy=policy,
                )
            self._wake_ups = keep(select.epoll())
            for fd in backend.wake_fds:
                self._wake_ups.register(fd, select.EPOLLIN)
            self.fds = [self._wake_ups.fileno(), backend.context_slots.fd]
            account.row["slots_id"] = libbpf.map_id(self.fds[1])
            self._cleanup = cleanup.pop_all()
        if request.period and not policy.kernel_frames:
            backend.kernel_choice.warnings.append(backends.KERNEL_FRAMES_WITHHELD())
        self._traces = request.traces
        self.opened = protocol.Opened(
            kernel_choice=backend.kernel_choice,
            has_multi=bool(backend.uprobes and backend.uprobes.has_multi),
            most_system_sites=policy.max_system_library_probes,
        )

    def serve(self, message: protocol.Message, fds: list[int]) -> object:
        """Carries out a request, and returns the value of its reply.

        Raises ValueError or LookupError for a request that makes no sense.
        """
        if isinstance(message, protocol.RecordingRequest):
            return self._serve_recording(message, fds)
        if isinstance(message, protocol.TracingRequest) and self._traces:
            return _serve_tracing(message, self._backend)
        if isinstance(message, protocol.UnwindingRequest) and self._backend.unwind_maps:
            return _serve_unwinding(message, self._backend.unwind_maps)
        if isinstance(message, protocol.PythonRequest):
            return _serve_python(message, self._backend.python_maps)
        if isinstance(message, protocol.ProbeRequest) and self._probing:
            return self._probing.serve(message, fds)
        raise ValueError("the recording was opened without that")

    def _serve_recording(self, message: protocol.RecordingRequest, fds: list[int]) -> object:
        backend = self._backend
        match message:
            case protocol.Configure(begin, starts_paused, by_call_site):
                backend.configure_timers(begin, starts_paused, by_call_site)
            case protocol.Adopt():
                self._adopt(fds[0])
            case protocol.HasPendingEvents():
                return backend.has_pending_events()
            case protocol.Drain():
                batch = self._without_addresses(backend.drain())
                self._account.row["processes"] = len(backend.processes)
                return protocol.Drained.of(batch, backend.has_traced_tasks)
            case protocol.ReadTotals():
                return backend.read_totals()
            case protocol.ReadFeature(name):
                return backend.read_feature(name)
            case protocol.ReadCounts(thread):
                return backend.counts_of(thread)
            case protocol.ReadLosses():
                counters = backend.losses() | {"values_withheld": self._values_withheld}
                return protocol.Losses(counters, backend.estimated_counters)
            case protocol.Stop():
                with self._clocks_lock:
                    backend.stop()
        return None

    def _adopt(self, pidfd: int) -> None:
        """Starts to trace the process behind a pidfd.

        BPF checks the owner of every task that it takes, so a reused pid could only be another of
        the caller's own processes.
        """
        if (pid := peers.pid_of(pidfd)) is None:
            return
        self._backend.adopt(pid)
        if peers.pid_of(pidfd) is None and os.path.exists(f"/proc/{pid}"):
            raise TausampleError(f"Process {pid} has ended, and another has its number.")
        log(f"observes process {pid}", self._peer)

    def _without_addresses(self, batch: events.Batch) -> events.Batch:
        """Removes the tracepoint values that may be kernel addresses.

        A field can hold one whatever its declared type is.
        """
        if (markers := batch.markers) is not None and self._backend.kernel_choice.tracepoints:
            low, high = _KERNEL_ADDRESSES
            is_traced = markers["site"] >> layouts.CLASS_SHIFT == layouts.KernelClass.TRACEPOINT
            is_address = is_traced & (markers["value"] >= low) & (markers["value"] < high)
            batch.markers = markers[~is_address]
            self._values_withheld += int(is_address.sum())
        return batch

    def supervise(self) -> None:
        """Enforces the limits that cannot wait for the client's next request.

        It runs in a second thread.
        """
        with self._clocks_lock:
            self._backend.keep_rate_under(self._counter_rate or self._policy.max_rate)
        if self._probing:
            self._probing.supervise()

    def close(self) -> None:
        self._cleanup.close()


def _serve_tracing(message: protocol.TracingRequest, backend: BpfBackend) -> object:
    match message:
        case protocol.SetTraced(thread, is_traced):
            backend.set_traced(thread, is_traced)
        case protocol.StopTracing():
            backend.stop_tracing()
    return None


def _serve_python(message: protocol.PythonRequest, maps: PythonMaps) -> object:
    """Stores an interpreter's layout, of which the protocol has checked only the size.

    Images are numbered within the recording, and only the client's own processes have one. BPF
    uses the layout to read such a process's user memory, and bounds every offset itself. It looks
    up an executable only for those processes, too.
    """
    match message:
        case protocol.PublishPython(image, interpreter, code_start, code_end):
            maps.publish(image, interpreter, code_start, code_end)
        case protocol.ExpectPython(inode, size, interpreter, code_start, code_end, origin, slot):
            maps.expect(PythonProgram(inode, size, interpreter, code_start, code_end, origin, slot))
        case protocol.DropPython(image):
            maps.drop(image)
        case protocol.SendPythonAgain():
            maps.send_again()
    return None


def _serve_unwinding(message: protocol.UnwindingRequest, maps: UnwindMaps) -> object:
    """Stores unwind data without checking it.

    BPF uses the data only to read the target's own memory, so wrong data gives only wrong stacks.
    """
    match message:
        case protocol.LoadTable(rows, rules):
            return maps.load(np.frombuffer(rows, layouts.ROW), np.frombuffer(rules, layouts.RULE))
        case protocol.Hint(table, address, is_for_stretch, rule):
            maps.hint(table, address, is_for_stretch, rule)
        case protocol.Publish(image, generation, mappings):
            maps.publish(image, generation, mappings)
        case protocol.DropImage(image):
            maps.drop(image)
    return None
