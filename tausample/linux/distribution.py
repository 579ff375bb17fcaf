"""Which Linux distribution this is, and what it calls the packages that advice may name."""

import platform
from typing import NamedTuple

# By the family's ID in os-release(5).
_PACKAGES = {
    "libbpf": {"debian": "libbpf1", "rhel": "libbpf", "fedora": "libbpf", "suse": "libbpf1"},
    "libpfm": {"debian": "libpfm4", "rhel": "libpfm", "fedora": "libpfm", "suse": "libpfm4"},
    "bcc": {
        "debian": "python3-bpfcc",
        **dict.fromkeys(("rhel", "fedora", "suse"), "python3-bcc"),
    },
}
# The newest release of each whose libbpf is older than 1.0, and so not libbpf.so.1.
_LAST_WITH_OLD_LIBBPF = {
    "ubuntu": (22, 10),
    "debian": (11,),
    "rhel": (8,),
    "sles": (15, 4),
    "opensuse-leap": (15, 4),
}


class Distribution(NamedTuple):
    """What os-release says. All is empty if there is no such file."""

    name: str
    ids: tuple[str, ...]  # its own, and then those of the distributions that it is like
    version: tuple[int, ...]

    def package(self, project: str) -> str:
        """Returns the package that has a project's library, or else the project's own name."""
        names = _PACKAGES[project]
        return next((names[each] for each in self.ids if each in names), project)

    @property
    def has_only_old_libbpf(self) -> bool:
        # RHEL's rebuilds share its numbers, but what derives from Debian or Ubuntu has its own.
        key = "rhel" if "rhel" in self.ids else "".join(self.ids[:1])
        last = _LAST_WITH_OLD_LIBBPF.get(key)
        return bool(last and self.version and self.version[: len(last)] <= last)


def current() -> Distribution:
    try:
        fields = platform.freedesktop_os_release()
    except (OSError, ValueError):
        return Distribution("", (), ())
    numbers = fields.get("VERSION_ID", "").split(".")
    return Distribution(
        name=f"{fields['NAME']} {fields.get('VERSION_ID', '')}".strip(),
        ids=(fields["ID"], *fields.get("ID_LIKE", "").split()),
        version=tuple(map(int, numbers)) if all(map(str.isdecimal, numbers)) else (),
    )
