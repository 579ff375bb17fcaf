"""The wheel's build hook: it adds the compiled C parts."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        built = runpy.run_path(str(root / "build_native.py"))["build"]()
        build_data["artifacts"] += [f"/{path.relative_to(root)}" for path in built]
        # The libraries are loaded with ctypes, so one wheel serves every Python 3.
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
