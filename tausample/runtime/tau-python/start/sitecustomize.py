"""Lets a profiled interpreter import `pytau` and `tau`, where nothing else has those names.

The runtime puts this folder first on the interpreter's path (tau/python_path.c). This module takes
it off again, and makes way for the interpreter's own `sitecustomize`.
"""

import os
import sys

_START = os.path.dirname(__file__)


class TauFinder:
    """The last finder on `sys.meta_path`, so it is asked only for what no other has found."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name not in ("pytau", "tau", "_tausample_calls"):
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [os.path.dirname(_START)])


sys.path[:] = [entry for entry in sys.path if entry != _START]
sys.path_importer_cache.pop(_START, None)
sys.meta_path.append(TauFinder)  # type: ignore[arg-type]
del sys.modules[__name__]
# If there is no other, `site` ignores the error, as it would have without us.
__import__(__name__)
