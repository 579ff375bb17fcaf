"""The names of the kernel's soft interrupts."""

# By number, as in the kernel's softirq_to_name and the line "softirq" of /proc/stat.
SOFTIRQS = (
    "HI",
    "TIMER",
    "NET_TX",
    "NET_RX",
    "BLOCK",
    "IRQ_POLL",
    "TASKLET",
    "SCHED",
    "HRTIMER",
    "RCU",
)
