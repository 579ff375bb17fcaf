"""`--kernel`, `--tracepoint`, `--kprobe` and `--bcc`: timers and events in the kernel."""
