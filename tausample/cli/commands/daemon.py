"""`tausample daemon`, which runs the daemon."""

from pathlib import Path

import click

from tausample import daemon


@click.command("daemon", short_help="Give users without root the bpf backend.")
@click.option(
    "--socket",
    "socket_path",
    type=click.Path(path_type=Path, readable=False),
    default=daemon.DEFAULT_SOCKET,
    show_default=True,
    metavar="PATH",
    help=f"Clients find another path in {daemon.SOCKET_VARIABLE}.",
)
@click.option(
    "--policy",
    "policy_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The daemon's policy; SIGHUP reads it again.  [default: /etc/tausample/policy.toml]",
)
def command(socket_path: Path, policy_path: Path | None) -> None:
    """Give users without root the bpf backend, for their own processes. Run it as root.

    It stays in the foreground, and logs to standard error. The policy is TOML, with these defaults;
    the limits are for each user:

    \b
      # groups = ["hpc"]                    who is served; everybody, if not set
      kernel_frames = true
      tracepoints = []                    # such as ["sched:*"]
      kprobes = []                        # such as ["vfs_*"]
      probes_on_user_mounts = false       # FUSE, and containers' overlays
      # decoder_user = "tausample-decoder"  or uid 65533, without that account
      max_rate = 10000
      max_recordings = 8
      max_probes = 500000
      max_system_library_probes = 512     # in libc and the like; more slow the node
      max_map_megabytes = 4096
      max_registrations_per_second = 200
    """
    from tausample.daemon import service
    from tausample.symbolize.machine_code import probe_points, x86_64
    from tausample.symbolize.unwind import native

    # Load both libraries now: the decoder's account may not be able to read their files.
    x86_64.disassembler(), native.library()
    service.serve(socket_path.absolute(), policy_path, probe_points.confirm)
