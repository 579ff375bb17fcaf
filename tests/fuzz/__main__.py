"""python -m fuzz SECONDS [TARGET...]. Each target keeps a corpus and its findings in build/fuzz."""

import os
import re
import shutil
import subprocess
import sys
import tempfile

import atheris

from fuzz.targets import IN_C, ROOT, TARGETS


def _with_sanitizers(folder):
    """The environment for a C parser that has coverage, and the runtimes that atheris brings."""
    checks = ["-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"]
    sources = sorted(ROOT.glob("tausample/symbolize/*/*.c"))
    subprocess.run(["clang", "-O1", "-g", "-fPIC", *checks, "-c", *sources], check=True, cwd=folder)
    objects = [folder / f"{source.stem}.o" for source in sources]
    subprocess.run(["gcc", "-shared", *objects, "-o", folder / "parsers.so"], check=True)
    return {"LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so", "ASAN_OPTIONS": "detect_leaks=0"}


def is_clean(name, seconds):
    folder = ROOT / "build/fuzz" / name
    shutil.rmtree(folder / "findings", ignore_errors=True)
    for part in ("corpus", "findings"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    # A mutated recording must send no build id to a server.
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/tests", "DEBUGINFOD_URLS": ""}
    environment |= _with_sanitizers(folder) if name in IN_C else {}
    command = [sys.executable, "-m", "fuzz.guided", name, folder, f"-max_total_time={seconds}"]
    with tempfile.TemporaryDirectory() as scratch, (folder / "log").open("w") as log:
        status = subprocess.call(command, cwd=scratch, env=environment, stdout=log, stderr=log)
    log = (folder / "log").read_text(errors="replace")
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log)
    outcome = f"{done[1]} inputs, {done[2]} edges" if done else f"stopped; see {folder / 'log'}"
    findings = sorted(each for each in (folder / "findings").iterdir() if each.suffix != ".txt")
    print(f"{name}: {outcome}", *findings, sep="\n  ", flush=True)
    return not (status or findings)


def main(seconds, *names):
    if not seconds.isdecimal() or not int(seconds) or set(names) - TARGETS.keys():
        sys.exit(f"Give whole seconds for each target, and any of: {' '.join(TARGETS)}.")
    if not names and os.geteuid():
        print("daemon-requests: left out, because it needs root")
        names = [name for name in TARGETS if name != "daemon-requests"]
    sys.exit(sum(not is_clean(name, seconds) for name in names or TARGETS) > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
