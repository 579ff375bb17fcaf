"""Boots one of Debian's kernels under QEMU, with no network device, and runs a script in it.

The guest sees the host's files read-only, and one folder that it may write to, as /run/share.
"""

import gzip
import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parents[3] / "build/kernels"
KERNELS = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
MODULES = ("virtio_pci", "9pnet_virtio", "9p")
INIT = """#!/busybox sh
/busybox mkdir /bin /host
/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
nine="-t 9p -o trans=virtio,version=9p2000.L,msize=262144"
mount $nine,ro,cache=loose host /host
mount -t proc none /host/proc
mount -t sysfs none /host/sys
mount -t devtmpfs none /host/dev
mount -t tmpfs none /host/run
mkdir /host/run/share
mount $nine share /host/run/share
ip link set lo up
cp /busybox /host/run
exec switch_root /host /run/busybox sh -c \\
    'cd /run; /bin/bash share/script >share/log 2>&1 </dev/null; /run/busybox poweroff -f'
"""


def _output(*command, **options):
    return subprocess.check_output(list(map(str, command)), **options)


def _unpack(package, folder):
    """A package is never installed."""
    with tempfile.TemporaryDirectory() as downloads:
        _output("apt-get", "-qq", "download", package, cwd=downloads)
        _output("dpkg-deb", "--extract", *Path(downloads).iterdir(), folder)


def _write_initrd(unpacked, release, path):
    _output("/sbin/depmod", "--basedir", unpacked, release)
    plan = _output("/sbin/modprobe", "-d", unpacked, "-S", release, "-aD", *MODULES, text=True)
    staged = unpacked / "initrd"
    (staged / "modules").mkdir(parents=True)
    for order, name in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", plan))):
        module = Path(name).read_bytes()
        (staged / f"modules/{order:02}.ko").write_bytes(
            lzma.decompress(module) if name.endswith(".xz") else module
        )
    shutil.copy(shutil.which("busybox"), staged)
    (staged / "init").write_text(INIT)
    (staged / "init").chmod(0o755)
    names = "\n".join(str(each.relative_to(staged)) for each in sorted(staged.rglob("*")))
    archive = _output("busybox", "cpio", "-o", "-H", "newc", input=names.encode(), cwd=staged)
    path.write_bytes(gzip.compress(archive, 1))


def prepare(meta_package):
    """Returns a folder with `kernel`, `initrd` and `headers`."""
    depends = _output("apt-cache", "depends", meta_package, text=True)
    release = re.search(r"Depends: linux-image-(\S+)", depends)[1]
    folder = CACHE / release
    if (folder / "initrd").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        unpacked = Path(name)
        _unpack(f"linux-image-{release}", unpacked)
        shutil.copy(unpacked / f"boot/vmlinuz-{release}", folder / "kernel")
        for headers in (release.replace("-amd64", "-common"), release):
            _unpack(f"linux-headers-{headers}", unpacked / "headers")
            for part in ("include", "arch/x86"):
                source = unpacked / f"headers/usr/src/linux-headers-{headers}" / part
                shutil.copytree(source, folder / "headers" / part, dirs_exist_ok=True)
        if not (unpacked / "lib").exists():
            (unpacked / "lib").symlink_to("usr/lib")
        _write_initrd(unpacked, release, folder / "initrd")
    return folder


def run(folder, share, script, seconds):
    """Emulated, because CI machines seldom have KVM. Returns what the script printed."""
    (share / "script").write_text(script)
    command = [
        "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", 2, "-m", "2G",
        "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
        "-serial", f"file:{share}/console", "-kernel", folder / "kernel",
        "-initrd", folder / "initrd", "-append", "console=ttyS0 quiet panic=-1 mitigations=off",
        "-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        "-virtfs", f"local,path={share},mount_tag=share,security_model=none",
    ]  # fmt: skip
    _output(*command, stdin=subprocess.DEVNULL, timeout=seconds)
    assert (share / "log").exists(), (share / "console").read_text()
    return (share / "log").read_text()


if __name__ == "__main__":
    for package in KERNELS.values():
        prepare(package)
