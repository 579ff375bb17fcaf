"""Does for the perf backend what BPF does at each sample: finds the timer and pauses."""

import numpy as np

from tausample.backend import events
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.recording import schema
from tausample.sampler.store.store import Store


def fill_in_contexts(store: Store, samples: Array) -> Array:
    """Sets the samples' contexts from the runtime's logs. Returns a mask of those from pauses."""
    rows = {"thread": samples["thread"], "row": np.arange(len(samples))}
    rows, starts = tables.grouped(rows, ["thread"])
    times = samples["time"][rows["row"]].astype(np.int64)
    ticks = store.ticks.at_each(times)
    contexts = np.full(len(samples), schema.ROOT_CONTEXT, np.uint64)
    is_paused = np.zeros(len(samples), bool)
    spans = map(slice, starts.tolist(), [*starts[1:].tolist(), len(samples)])
    for thread_id, own in zip(rows["thread"][starts].tolist(), spans, strict=True):
        if (thread := store.processes.threads.get(thread_id)) is None:
            continue
        if log := store.arenas.log_of(thread):
            contexts[own] = log.contexts_at(ticks[own])
        if states := store.pauses.states_at(thread.process, times[own]):
            is_paused[rows["row"][own]] = states.is_paused
            contexts[own][states.is_unknown] = schema.UNKNOWN_CONTEXT
    samples["context"][rows["row"]] = contexts
    return is_paused


def fill_in_context(store: Store, event: events.KernelTime) -> bool:
    """Sets the context of kernel time. Returns False if it is from a pause."""
    if (thread := store.processes.threads.get(event.thread)) is None:
        return True
    log = store.arenas.log_of(thread)
    is_paused = store.pauses.is_paused(thread.process, event.time)
    if is_paused is None:
        event.context = schema.UNKNOWN_CONTEXT
    elif log:
        event.context = log.take_steady_context()
    return not is_paused
