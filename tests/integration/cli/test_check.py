"""`tausample check` on other distributions, whose files are mounted in a private namespace."""

import os
import re
from pathlib import Path

import pytest
from support import tausample
from support.machine import as_ordinary_user

from tausample.bpf import refusals

# The fields that matter, as each distribution's os-release has them.
RELEASES = {
    "rhel8": 'NAME="Red Hat Enterprise Linux"\nID="rhel"\nID_LIKE="fedora"\nVERSION_ID="8.10"',
    "rocky9": 'NAME="Rocky Linux"\nID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.5"',
    "sles15": 'NAME="SLES"\nID="sles"\nID_LIKE="suse"\nVERSION_ID="15.6"',
    "ubuntu22": 'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID="22.04"',
    "ubuntu24": 'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"',
    "unknown": "VERSION_ID=rolling",
}
OLD_KERNEL = ["setarch", "--uname-2.6"]
BTF = "/sys/kernel/btf/vmlinux"

pytestmark = pytest.mark.usefixtures("folder")


def check(*, release="ubuntu24", has_libbpf=True, files=None, prefix=(), status=0):
    """What `check` says where `files` have other contents. None stands for an empty folder."""
    mounts = []
    for number, (path, contents) in enumerate(
        ({"/etc/os-release": RELEASES[release].encode()} | (files or {})).items()
    ):
        Path(f"file{number}").write_bytes(contents or b"")
        source = "-t tmpfs none" if contents is None else f"--bind file{number}"
        mounts.append(f"mount {source} {path}")
    namespace = ["unshare", "--mount", "sh", "-c", f'{" && ".join(mounts)} && exec "$@"', "sh"]
    env = dict(os.environ)
    if not has_libbpf:
        Path("libbpf.so.1").write_text("not a library")
        env["LD_LIBRARY_PATH"] = os.getcwd()
    return tausample("check", prefix=[*namespace, *prefix], env=env, status=status).stdout


def advice_on(feature, said):
    return re.search(rf"^no  {feature}.*\n +(.*)", said, re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("release", "advice"),
    [
        ("rocky9", "The package is libbpf."),
        ("sles15", "The package is libbpf1."),
        ("ubuntu22", "Ubuntu 22.04 packages only an older one, so it has to be built from source."),
        ("unknown", "The package is libbpf."),
    ],
)
def test_root_is_told_the_distributions_package(has_bpf, release, advice):
    said = advice_on("bpf backend", check(release=release, has_libbpf=False))
    assert said == f"libbpf 1.x (libbpf.so.1) is not installed. {advice}"


def test_privilege_comes_before_the_library(has_bpf):
    said = advice_on("bpf backend", check(has_libbpf=False, prefix=as_ordinary_user()))
    assert re.fullmatch(r"This user may not .*sudo.* also takes .* The package is libbpf1\.", said)


def test_an_old_kernel_comes_before_both(has_bpf):
    types = Path(BTF).read_bytes().replace(b"\0BPF_FUNC_loop\0", b"\0BPF_FUNC_none\0")
    prefix = [*OLD_KERNEL, *as_ordinary_user()]
    said = check(release="rhel8", has_libbpf=False, files={BTF: types}, prefix=prefix)
    assert "lacks bpf_loop" in advice_on("bpf backend", said) and "yes perf backend" in said
    assert not re.search("sudo|daemon|libbpf", said)


def test_an_old_kernel_with_the_features_ported_is_not_blamed(has_bpf):
    said = advice_on("bpf backend", check(prefix=[*OLD_KERNEL, *as_ordinary_user()]))
    assert said.startswith("This user may not load") and "libbpf" not in said


def test_a_kernel_without_btf_is_named(has_bpf):
    said = check(files={os.path.dirname(BTF): None}, prefix=as_ordinary_user())
    assert "no BTF" in advice_on("bpf backend", said) and "sudo" not in said


def test_root_in_a_container_is_not_told_to_be_root(has_bpf):
    said = check(prefix=["setpriv", "--bounding-set=-sys_admin,-bpf,-perfmon"])
    assert "A container must be given" in advice_on("bpf backend", said) and "sudo" not in said


def test_ubuntus_level_of_perf_event_paranoid_is_explained(has_bpf, build):
    # The filter gives the error that the level would. Without libbpf, it never gets to refuse bpf.
    level = {"/proc/sys/kernel/perf_event_paranoid": b"4\n"}
    prefix = [*as_ordinary_user(), build("forbid.c")]
    said = check(files=level, has_libbpf=False, prefix=prefix, status=1)
    assert "is 4, the default on Ubuntu" in advice_on("perf backend", said)
    assert "CAP_SYS_ADMIN" in advice_on("bpf backend", said) and "CAP_PERFMON" not in said


def test_an_ordinary_user_is_told_what_they_get(perf):
    said = tausample("check", prefix=perf.prefix).stdout
    for feature in ("perf backend", "in-process timers", "--memory", "--io", "page-faults"):
        assert re.search(rf"^yes .*{feature}", said, re.MULTILINE), feature


def test_a_lack_of_address_space_is_named(has_bpf):
    said = check(prefix=["prlimit", f"--as={1900 << 20}", *as_ordinary_user()])
    assert "ulimit -v" in advice_on("in-process timers", said)


def test_the_helpers_that_are_looked_for_are_the_newest_in_use():
    programs = Path(refusals.__file__).with_name("programs")
    used = re.findall(r"^HELPER\([^,]+, (\w+),", (programs / "helpers.h").read_text(), re.MULTILINE)
    in_order = re.findall(r"\bFN\((\w+)", Path("/usr/include/linux/bpf.h").read_text())
    newest = sorted(used, key=in_order.index)[-len(refusals._NEWEST_HELPERS) :]
    assert set(newest) == set(refusals._NEWEST_HELPERS)
