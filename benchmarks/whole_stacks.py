"""The share of stacks that reach the root, in real programs. Samples with no user stack aside."""

import re
import shutil
import sys

from benchmarks import common

_ROOTS = re.compile(
    r"\b(_start|__libc_start_main\w*|__libc_start_call_main|start_thread|\w*clone3?|_dl_start\w*|_dl_init)\b"
)
_FRAMES_NEAR_THE_ROOT = 3


def _programs() -> dict[str, list[str]]:
    shutil.copytree(common.HERE / "inputs", ".", dirs_exist_ok=True)
    common.run(
        ["gmx", "solvate", "-cs", "spc216", "-box", "3.5", "-o", "water.gro", "-p", "water.top"]
    )
    common.run(["gmx", "grompp", "-f", "water.mdp", "-c", "water.gro", "-p", "water.top"])
    return {
        "LAMMPS": common.lammps(3000),
        "HPCC on OpenBLAS": [*common.MPIRUN, "-x", "OPENBLAS_NUM_THREADS=1", "hpcc"],
        "GROMACS": ["gmx", "-nobackup", "mdrun", "-ntmpi", "1", "-ntomp", "2"],
        "NumPy": [sys.executable, "arrays.py"],
    }


def _ours() -> str:
    samples = common.our_facts()["samples"]
    walks = samples["taken"] - samples["walk_ends"].get("no_user_stack", 0)
    text = f"{samples['walk_ends']['root'] / walks:.2%}"
    text += f" ({samples['whole_with_guessed_frames'] / walks:.2%} guessed"
    return f"{text}, {1 - samples['walked_later'] / samples['taken']:.1%} in BPF)".replace(
        ", 0.0% in BPF", ""
    )


def _perfs() -> str:
    script = ["perf", "script", "-i", str(common.OUTPUT), "--no-inline", "--max-stack", "512"]
    stacks = [
        [frame for frame in sample.splitlines() if frame and "[kernel" not in frame]
        for sample in common.run([*script, "-F", "ip,sym,dso"]).split("\n\n")
    ]
    ends = [" ".join(stack[-_FRAMES_NEAR_THE_ROOT:]) for stack in stacks if stack]
    return f"{sum(bool(_ROOTS.search(end)) for end in ends) / len(ends):.2%}"


def measure() -> common.Rows:
    profilers = common.profilers(293)
    rows = [["Program", *profilers]]
    for program, command in _programs().items():
        rows.append([program])
        for name, prefix in profilers.items():
            common.record(prefix, command)
            rows[-1].append(_ours() if name.startswith("tausample") else _perfs())
    return rows
