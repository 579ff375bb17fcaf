"""Uses TAU's Python modules, and prints what their queries say beside its own clock."""

import contextlib
import json
import sys
import time

import pytau
import tau

pytau.setNode(0)
set_up = pytau.phase("set-up")
read = pytau.profileTimer(name="read", type="int (char *)")
assert read == pytau.profileTimer("read", "int (char *)") != set_up
pytau.profileTimer("never started")
pytau.start(set_up)
for _ in range(3):
    pytau.start(read)
    pytau.stop(read)
pytau.stop()

# As in TAU, a stop whose timer is not running ends the innermost.
pytau.start(pytau.profileTimer("other"))
pytau.start(read)
pytau.stop(read)
pytau.stop(read)

for wrong in (pytau.start, lambda number: pytau.event(number, 1)):
    with contextlib.suppress(pytau.BadArgument):
        wrong(12345)
        sys.exit("a number that is no handle was accepted")

switched = pytau.profileTimer("switched", group="SOLVER")
group = pytau.getProfileGroup("SOLVER")
for switch in (
    lambda: pytau.disableGroupName("SOLVER"),
    pytau.enableAllGroups,  # counts
    lambda: pytau.disableGroup(group),
    pytau.disableAllGroups,
    lambda: pytau.enableGroupName("SOLVER"),  # counts
    pytau.disableInstrumentation,
):
    switch()
    pytau.start(switched)
    pytau.stop(switched)
pytau.enableInstrumentation()
pytau.enableAllGroups()

cells = pytau.registerEvent("cells")
pytau.event(cells, 3)
pytau.event(cells, 5.5)
pytau.metadata("solver", "cg")
pytau.dbDump("prefix")
pytau.snapshot("name", 1)
pytau.dbPurge()
pytau.dbPurge()

spinning = pytau.profileTimer("spinning")
before = time.monotonic()
pytau.start(spinning)
pytau.start(spinning)
began = time.monotonic()
while (now := time.monotonic()) < began + 0.05:
    pass
pytau.stop(spinning)
values = pytau.getFuncVals(["set-up", "read int (char *)", "spinning", "never started"])
ledger = {"inside": 1e6 * (now - began), "around": 1e6 * (time.monotonic() - before)}
pytau.exit("done")


def leaf(number):
    return abs(number)


def fails():
    raise ValueError


def produce():
    yield from (1, 2)


def main():
    timer = pytau.profileTimer("by hand")
    pytau.start(timer)
    for number in range(4):
        leaf(number)
    pytau.stop(timer)
    try:  # noqa: SIM105, since contextlib's functions would get timers
        fails()
    except ValueError:
        pass
    for _ in produce():
        pass
    sys.exit(3)  # which ends only the statement


tau.run("main()")
assert sys.getprofile() is None
print(json.dumps(ledger | {"values": values, "names": pytau.getFuncNames()}))
