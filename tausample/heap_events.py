"""The names under which recordings hold the events on memory. Most are TAU's."""

# These have the stack of their call, and values in bytes.
ALLOCATE, FREE = "Heap Allocate", "Heap Free"
NEVER_FREED = "Heap Never Freed"  # a value for each block, once its process has called exit
STILL_IN_USE = "Heap Still in Use"  # the same for a process that has not
AT_PEAK = "Heap at Peak"  # one value, for what that stack held then
WITH_STACKS = ALLOCATE, FREE, NEVER_FREED, STILL_IN_USE, AT_PEAK

IN_USE = "Heap Memory Used (KB)"
AT_ENTRY, AT_EXIT = f"{IN_USE} at Entry", f"{IN_USE} at Exit"
INCREASE, DECREASE = "Increase in Heap Memory (KB)", "Decrease in Heap Memory (KB)"
IN_KILOBYTES = IN_USE, AT_ENTRY, AT_EXIT, INCREASE, DECREASE
KILOBYTE = 1024

# Before an allocation class's name.
CLASS_ALLOCATE, CLASS_FREE, CLASS_LIVE = "alloc ", "free ", "live "
