"""The figures of a recording that no later release may change, read through the public API."""

import tausample


def _sums(table, keys, column):
    sums = table.groupby(keys)[column].sum()
    return {" | ".join(map(str, key)): amount for key, amount in sums.to_dict().items() if amount}


def key_figures(path):
    """Sums by topic and key. Times are in seconds."""
    profile = tausample.load(path).select()
    table = profile.values.join(profile.nodes, on="node").join(profile.threads, on="thread")
    time = table[table["metric"] == "TIME"]
    timers, samples = time[time["kind"] == "timer"], time[time["kind"] == "sample"]
    waits = time[time["kind"].isin(["blocked", "preempted"])]
    events = profile.events.query("node < 0").join(profile.threads["rank"], on="thread")
    events = events.assign(sum=events["count"] * events["mean"])
    heap = profile.heap.join(profile.threads["rank"], on="thread")
    return {
        "exclusive amounts": _sums(table, ["rank", "number", "metric", "kind"], "exclusive"),
        "timer calls": _sums(timers, ["rank", "function"], "calls"),
        "timer seconds": _sums(timers, ["rank", "function"], "inclusive"),
        "samples": _sums(samples, ["rank", "function"], "calls"),
        "waits": _sums(waits, ["rank", "kind"], "calls"),
        "event counts": _sums(events, ["rank", "name"], "count"),
        "event sums": _sums(events, ["rank", "name"], "sum"),
        "heap blocks": _sums(heap, ["kind", "function"], "count"),
        "heap bytes": _sums(heap, ["kind", "function"], "bytes"),
    }
