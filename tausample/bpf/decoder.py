"""Turns the records of BPF's event ring into events."""

from collections import defaultdict

import numpy as np

from tausample.bpf import events, layouts, signals
from tausample.bpf.kernel_chains import KernelChains
from tausample.bpf.layouts import EventKind
from tausample.bpf.slots import Slots


class Decoder:
    def __init__(self, kernel_chains: KernelChains, slots: Slots, counter_count: int) -> None:
        self._slots, self._counter_count = slots, counter_count
        self._kernel_chains = kernel_chains
        self.chains: dict[int, events.Chain] = {}
        self._texts: dict[tuple[int, int], bytes] = defaultdict(bytes)

    def decode(self, record: bytes) -> events.Event | None:
        kind, thread = int.from_bytes(record[:4], "little"), int.from_bytes(record[4:8], "little")
        if kind in (EventKind.CHAIN, EventKind.KERNEL_CHAIN):
            self._keep_chain(kind, thread, record)
        elif kind in (EventKind.ARGUMENTS, EventKind.ENVIRONMENT):
            size = int(np.frombuffer(record, layouts.TEXT, 1)["size"][0])
            self._texts[kind, thread] += record[layouts.TEXT.itemsize :][:size]
        elif kind == EventKind.LATE_SAMPLE:
            late = _late_sample(record, self._counter_count)
            late.kernel_chain = self._kernel_chains.number_of(late.kernel_chain)
            return late
        elif kind == EventKind.SLEEPER:
            sleeper = np.frombuffer(record, layouts.SLEEPER)[0]
            time, ticket = int(sleeper["event"]["time"]), int(sleeper["ticket"])
            return events.Sleeper(time, thread, ticket, sleeper["cursor"].tobytes())
        elif kind == EventKind.SIGNAL:
            return signals.decode(record)
        else:
            return self._thread_event(record)
        return None

    def _keep_chain(self, kind: int, thread: int, record: bytes) -> None:
        name, *frames = memoryview(record)[layouts.EVENT.itemsize :].cast("Q").tolist()
        if kind == EventKind.CHAIN:
            self.chains[name] = events.Chain(thread, frames)
        else:
            self._kernel_chains.learn(name, frames)

    def _thread_event(self, record: bytes) -> events.Event:
        fields = np.frombuffer(record, layouts.THREAD_EVENT)[0].item()
        (kind, thread, time), pid, tid, parent_pid, image, slot, process_slot, cpu_time, name = (
            fields
        )
        name = name.partition(b"\0")[0]
        if kind == EventKind.EXECUTED:
            arguments = self._texts.pop((EventKind.ARGUMENTS, thread), b"")
            environment = self._texts.pop((EventKind.ENVIRONMENT, thread), b"")
            return events.Executed(time, thread, image, name, arguments, environment)
        if kind in (EventKind.THREAD_ENDED, EventKind.THREAD_STATUS):
            placement = self._slots.placement(thread) if slot else None
            has_ended = kind == EventKind.THREAD_ENDED
            return events.ThreadStatus(time, thread, name, cpu_time, has_ended, placement)
        self._slots.of_thread[thread] = slot, process_slot
        existed = kind == EventKind.THREAD_ADOPTED
        return events.ThreadStarted(
            time, thread, pid, tid, parent_pid, image, name, cpu_time, existed
        )


def _late_sample(record: bytes, counter_count: int) -> events.LateSample:
    late = np.frombuffer(record, layouts.LATE_SAMPLE, 1)[0]
    time, context, _, kernel_chain, _, weight, thread, generation, *rest = late["sample"].item()
    _, in_probe, kind, counts = rest
    return events.LateSample(
        *(time, thread, context, weight, kernel_chain, generation),
        frames=late["frames"][: late["depth"]].tolist(),
        cursor=late["cursor"].tobytes(),
        stack=record[layouts.LATE_SAMPLE.itemsize :],
        stack_is_cut=bool(late["stack_is_cut"]),
        is_in_probe=bool(in_probe),
        is_wait=kind == layouts.SampleKind.WAIT_STACK,
        counts=tuple(counts[:counter_count].tolist()),
    )
