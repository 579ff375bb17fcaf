"""The words for the loss counters of sampling, threads, waits and timers."""

from tausample.catalog.notes import loss

loss("samples_lost", "Samples lost to full buffers: {count:,}. Use a lower -F.")
loss(
    "samples_skipped",
    "The collector fell behind, so the rate was lowered for a time. Samples skipped: {count:,}. "
    "The others stand for them, so times are whole but less precise.",
)
loss(
    "fault_samples_lost",
    "Samples of page faults lost to full buffers: {count:,}. Their time stays in [kernel].",
)
loss(
    "counter_samples_lost",
    "Samples of counters lost to full buffers: {count:,}. The counts by line are too low.",
)
loss(
    "threads_too_short",
    "Threads and processes that ended before they could be given events: {count:,}. Put "
    "`tausample run` in front of the launcher to have them.",
)
loss(
    "milliseconds_unfollowed",
    "Threads ran for {count:,} ms with no samples, for lack of locked memory or descriptors. That "
    "time is estimated by start routine. Raise ulimit -l and ulimit -n, or put `tausample run` in "
    "front of the launcher.",
)
loss("events_lost", "Process events lost to full buffers: {count:,}.")
loss(
    "threads_lost", "Threads that could not be followed, for lack of room or permission: {count:,}."
)
loss(
    "threads_passed_over",
    "Threads left out, with those that they start, for lack of descriptors: {count:,}. The busiest "
    "were taken. Raise the limit (ulimit -n), or use `run` or the bpf backend.",
)
loss(
    "threads_without_slot",
    "Threads with samples but no timers or waits, because their table was full: {count:,}.",
)
loss("threads_dropped", "Programs not sampled because they are setuid or unreadable: {count:,}.")
loss(
    "mapping_records_lost",
    "Mapping records lost: {count:,}. Some addresses may have no name, or that of a library that "
    "was there before.",
)
loss("clock_throttled", "Times that the kernel throttled sampling: {count:,}. Use a lower -F.")
loss("timer_calls_lost", "Timed calls and events not counted, because a table was full: {count:,}.")
loss(
    "timer_calls_overflowed",
    "Timed calls nested too deep, or past the timer table's end: {count:,}. They are counted under "
    "[timer overflow], and their time stays with their callers.",
)
loss(
    "timer_calls_in_signals",
    "Timer starts, stops and events not counted, because their signal handler had interrupted "
    "another: {count:,}.",
)
loss("timer_threads_lost", "Threads whose own timers could not be matched to them: {count:,}.")
loss(
    "timer_processes_lost",
    "Processes that could not map the memory for their own timers: {count:,}. It needs 2 GB of "
    "ulimit -v, a free descriptor, and a collector of the same user or root.",
)
loss(
    "timer_processes_gave_up",
    "Processes that went on without their own timers, after waiting 10 s for a collector that was "
    "stopped or starved: {count:,}.",
)
loss("timer_processes_refused", "Processes that got no memory for their own timers: {count:,}.")
loss(
    "counter_threads_lost",
    "Threads that could not read their own counters: {count:,}. Their timers' counts are estimated "
    "from samples. Outside a sandbox, raise ulimit -l or ulimit -n.",
)
loss(
    "counter_gaps_lost",
    "Stretches with no counts, because other threads paused and resumed faster than the collector "
    "could follow: {count:,}. Each runs from a resumption to a timer's next start or stop.",
)
loss(
    "markers_lost",
    "Values of markers and tracepoints lost to a full buffer or an unreadable argument: {count:,}.",
)
loss("waits_lost", "Waits not counted, because a table was full: {count:,}.")
loss(
    "switches_lost",
    "Context switches lost to full buffers: {count:,}. Blocked and preempted time are too low; the "
    "bpf backend loses none.",
)
loss(
    "kernel_events_skipped",
    "Kernel events not counted, because they interrupted the counting of another: {count:,}.",
)
loss(
    "milliseconds_stopped",
    "Processes were stopped for {count:,} ms, while uprobes were set up to stand in for the "
    "preloaded timers. That shows as blocked time.",
)
loss(
    "values_withheld",
    "Values of tracepoints that the daemon withheld, because they may be kernel addresses: "
    "{count:,}.",
)
loss("values_not_finite", "Event values left out because they are NaN or beyond 1e138: {count:,}.")
