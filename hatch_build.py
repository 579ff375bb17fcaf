"""The wheel's build hook: it adds the C parts, plotly's script and the `tausample` command."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    """Runs before a wheel is packed, and for an editable installation too."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        native = runpy.run_path(str(root / "build_native.py"))
        built = native["build"]() + runpy.run_path(str(root / "build_plotly.py"))["copy"]()
        build_data["artifacts"] += [f"/{path.relative_to(root)}" for path in built]
        self._scripts = tempfile.TemporaryDirectory()
        launcher = Path(self._scripts.name, "tausample")
        native["build_launcher"](launcher)
        build_data["shared_scripts"][str(launcher)] = launcher.name
        # The libraries are loaded with ctypes, so one wheel serves every Python 3.
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scripts.cleanup()
