"""What the system costs a job: waiting for CPUs, page faults and small I/O calls."""
