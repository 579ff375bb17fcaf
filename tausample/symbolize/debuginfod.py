"""Downloads debug files, but only from servers that the user has named in DEBUGINFOD_URLS."""

import os
import shutil
from pathlib import Path


def _cache() -> Path:
    """The one that gdb and elfutils use."""
    if given := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return Path(given)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "debuginfod_client")


def fetch(build_id: str) -> str | None:
    """The debug file's path in the cache, if some server has it."""
    servers = os.environ.get("DEBUGINFOD_URLS", "").split()
    if not servers:
        return None
    import http.client
    import urllib.request

    path = _cache() / build_id / "debuginfo"
    draft = path.with_name(f".{os.getpid()}")
    timeout = os.environ.get("DEBUGINFOD_TIMEOUT", "")
    for server in servers:
        try:
            if not (path.exists() and path.stat().st_size):
                url = f"{server.rstrip('/')}/buildid/{build_id}/debuginfo"
                seconds = int(timeout) if timeout.isdecimal() and int(timeout) else 20
                with urllib.request.urlopen(url, timeout=seconds) as response:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    try:
                        with draft.open("wb") as file:
                            shutil.copyfileobj(response, file)
                        if getattr(response, "length", 0):  # the connection broke early
                            continue
                        draft.replace(path)
                    finally:
                        draft.unlink(missing_ok=True)
            return str(path)
        except (OSError, ValueError, http.client.HTTPException):
            continue
    return None
