"""Turns the records of BPF's event ring into events."""

import mmap
from collections import defaultdict

import numpy as np

from tausample.backend import events, records
from tausample.bpf import layouts, signals
from tausample.bpf.kernel.chains import KernelChains
from tausample.bpf.layouts import EventKind
from tausample.bpf.python import decoder as python_decoder
from tausample.bpf.slots import Slots


class EventDecoder:
    """Decodes records in the ring's order, and keeps those that are only parts of later events."""

    def __init__(self, kernel_chains: KernelChains, slots: Slots, counter_count: int) -> None:
        self._slots, self._counter_count = slots, counter_count
        self._kernel_chains = kernel_chains
        self.chains: dict[int, events.Chain] = {}
        self.python = python_decoder.PythonDecoder()
        self._texts: dict[tuple[int, int], bytes] = defaultdict(bytes)

    def decode(self, record: bytes) -> events.Event | None:
        """Returns a record's event; None for a part of later events, which is kept."""
        kind, thread = int.from_bytes(record[:4], "little"), int.from_bytes(record[4:8], "little")
        if kind in (EventKind.CHAIN, EventKind.KERNEL_CHAIN):
            self._keep_chain(kind, thread, record)
        elif kind in python_decoder.KINDS:
            self.python.keep(kind, record)
        elif kind in (EventKind.ARGUMENTS, EventKind.ENVIRONMENT):
            size = int(np.frombuffer(record, layouts.TEXT, 1)["size"][0])
            self._texts[kind, thread] += record[layouts.TEXT.itemsize :][:size]
        elif kind == EventKind.STACK_COPY_SAMPLE:
            sample = _stack_copy_sample(record, self._counter_count)
            sample.kernel_chain = self._kernel_chains.number_of(sample.kernel_chain)
            return sample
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
        (kind, thread, time), pid, tid, parent_pid, image, slot, process_slot, *rest = fields
        cpu_time, peak_pages, name = rest
        name = name.partition(b"\0")[0]
        if kind == EventKind.EXECUTED:
            arguments = self._texts.pop((EventKind.ARGUMENTS, thread), b"")
            environment = self._texts.pop((EventKind.ENVIRONMENT, thread), b"")
            return events.Executed(time, thread, image, name, arguments, environment)
        if kind in (EventKind.THREAD_ENDED, EventKind.THREAD_STATUS):
            placement = self._slots.cpu_binding(thread) if slot else None
            has_ended = kind == EventKind.THREAD_ENDED
            peak = peak_pages * mmap.PAGESIZE // 1024
            return events.ThreadStatus(time, thread, name, cpu_time, has_ended, placement, peak)
        self._slots.of_thread[thread] = slot, process_slot
        existed = kind == EventKind.THREAD_ADOPTED
        return events.ThreadStarted(
            time, thread, pid, tid, parent_pid, image, name, cpu_time, existed
        )


def _stack_copy_sample(record: bytes, counter_count: int) -> events.StackCopySample:
    header = np.frombuffer(record, layouts.STACK_COPY_SAMPLE, 1)[0]
    time, context, python_chain, kernel_chain, _, weight, thread, *rest = header["sample"].item()
    generation, _, in_probe, kind, counts = rest
    return events.StackCopySample(
        time=time,
        thread=thread,
        context=context,
        weight=weight,
        kernel_chain=kernel_chain,
        generation=generation,
        frames=header["frames"][: header["depth"]].tolist(),
        cursor=header["cursor"].tobytes(),
        stack=record[layouts.STACK_COPY_SAMPLE.itemsize :],
        stack_is_cut=bool(header["stack_is_cut"]),
        is_in_probe=bool(in_probe),
        is_wait=kind == records.SampleKind.WAIT_STACK,
        counts=tuple(counts[:counter_count].tolist()),
        python_chain=python_chain,
    )
