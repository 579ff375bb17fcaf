"""Downloads debug files, but only from servers that the user has named in DEBUGINFOD_URLS.

A compute node's firewall often drops packets, and a job has a hundred binaries. So a server that
does not answer is given up on, by this process and by all that it has forked.
"""

import base64
import contextlib
import enum
import fcntl
import functools
import os
import time
import urllib.parse
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path

from tausample.catalog import binaries
from tausample.catalog.notes import Note
from tausample.linux import private_files, special_files

_DEFAULT_TIMEOUT = 20
# As in elfutils, a download that brings less than this within the timeout has timed out.
_LEAST_BYTES = 100 << 10
# A proxy's ways of saying that it got no answer.
_BAD_GATEWAY, _GATEWAY_TIMEOUT = 502, 504


class _State(enum.Enum):
    UNTRIED = b"\0"
    ANSWERS = b"a"
    GIVEN_UP = b"g"


class _UnusableError(Exception):
    """A server would fail for every other file too. `problem` says how."""

    def __init__(self, problem: Note) -> None:
        super().__init__(problem)
        self.problem = problem


def _timeout() -> int:
    given = os.environ.get("DEBUGINFOD_TIMEOUT", "")
    return int(given) if given.isdecimal() and int(given) else _DEFAULT_TIMEOUT


def _cache() -> Path:
    """Returns the folder of downloads, which gdb and elfutils use too."""
    if given := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return Path(given)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "debuginfod_client")


def _parse(url: str) -> urllib.parse.SplitResult | None:
    """Splits a URL. Returns None if it is no server's, or if a password's end cannot be told."""
    try:
        parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    has_stray_at_sign = "@" in parts.path + parts.query + parts.fragment
    return parts if parts.scheme == "file" or (is_web and not has_stray_at_sign) else None


def _chunks(response: BufferedIOBase) -> Iterator[bytes]:
    """The response's body. Raises TimeoutError if it only trickles."""
    deadline, received = time.monotonic() + _timeout(), 0
    while chunk := response.read1(1 << 20):
        received += len(chunk)
        if received >= _LEAST_BYTES:
            deadline, received = time.monotonic() + _timeout(), 0
        elif time.monotonic() > deadline:
            raise TimeoutError
        yield chunk


def _save(response: BufferedIOBase, path: Path) -> bool:
    """Writes a response's body to `path`. Returns False if the connection broke early."""
    draft = path.with_name(f".{os.getpid()}")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    try:
        with private_files.create(draft) as file:
            file.writelines(_chunks(response))
        if getattr(response, "length", 0):
            return False
        draft.replace(path)
        return True
    finally:
        draft.unlink(missing_ok=True)


class _Server:
    """An entry of DEBUGINFOD_URLS. Its state is a byte of a memory file that forks share."""

    def __init__(self, url: str, index: int, states_fd: int) -> None:
        self._parts, self._index, self._states_fd = _parse(url), index, states_fd

    @property
    def name(self) -> str:
        """The name for messages, without the user, password or path, which may be secret."""
        if self._parts is None:
            return f"number {self._index + 1}"
        return f"{self._parts.scheme}://{self._parts.netloc.rpartition('@')[2]}"

    def _state(self) -> _State:
        return _State(os.pread(self._states_fd, 1, self._index))

    def _set_state(self, state: _State) -> None:
        os.pwrite(self._states_fd, state.value, self._index)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Holds the lock on the server's state. The kernel releases it if its holder is killed."""
        fcntl.lockf(self._states_fd, fcntl.LOCK_EX, 1, self._index)
        try:
            yield
        finally:
            fcntl.lockf(self._states_fd, fcntl.LOCK_UN, 1, self._index)

    def download(self, build_id: str, path: Path, warn: Callable[[Note], None]) -> bool:
        """Asks the server for a debug file, and returns whether it has arrived at `path`."""
        with contextlib.ExitStack() as lock:
            # Until the server has answered once, one process asks and the others wait for it.
            lock.enter_context(self._locked())
            if self._state() is _State.GIVEN_UP:
                return False
            if self._state() is _State.ANSWERS:
                lock.close()

            def on_answer() -> None:
                if self._state() is _State.UNTRIED:
                    self._set_state(_State.ANSWERS)
                lock.close()

            try:
                return self._request(build_id, path, on_answer)
            except _UnusableError as error:
                with self._locked():
                    is_first_to_fail = self._state() is not _State.GIVEN_UP
                    self._set_state(_State.GIVEN_UP)
                if is_first_to_fail:
                    warn(error.problem)
                return False

    def _unreachable(self, reason: str) -> _UnusableError:
        return _UnusableError(binaries.SERVER_UNREACHABLE(server=self.name, reason=reason))

    def _request(self, build_id: str, path: Path, on_answer: Callable[[], None]) -> bool:
        """Makes one request. Raises _UnusableError, or OSError if the cache cannot be written."""
        import http.client
        import urllib.error
        import urllib.request

        from tausample.symbolize.debug_files import web

        if (parts := self._parts) is None:
            raise _UnusableError(binaries.SERVER_INVALID(server=self.name))
        url = f"{self.name}{parts.path.rstrip('/')}/buildid/{build_id}/debuginfo"
        request = urllib.request.Request(url)
        if parts.username:
            login = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            authorization = f"Basic {base64.b64encode(login).decode()}"
            request.add_unredirected_header("Authorization", authorization)
        silent = _UnusableError(binaries.SERVER_SILENT(server=self.name, seconds=_timeout()))
        try:
            with web.urlopen(request, _timeout()) as response:
                on_answer()
                return _save(response, path)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code in (_BAD_GATEWAY, _GATEWAY_TIMEOUT):
                raise self._unreachable(f"HTTP {error.code}") from error
        except urllib.error.URLError as error:
            if isinstance(error.reason, TimeoutError):
                raise silent from error
            if parts.scheme != "file":
                reason = getattr(error.reason, "strerror", None) or error.reason
                raise self._unreachable(str(reason)) from error
        except TimeoutError as error:
            raise silent from error
        except (ConnectionError, ValueError, http.client.HTTPException):
            return False
        on_answer()
        return False


@functools.cache
def _servers_in(setting: str) -> list[_Server]:
    # The list may also hold elfutils' policies for signatures, such as "ima:ignore".
    urls = list(dict.fromkeys(word for word in setting.split() if not word.startswith("ima:")))
    if not urls:
        return []
    states_fd = special_files.memfd_create("tausample-debuginfod")
    os.ftruncate(states_fd, len(urls))
    return [_Server(url, index, states_fd) for index, url in enumerate(urls)]


def _servers() -> list[_Server]:
    return _servers_in(os.environ.get("DEBUGINFOD_URLS", ""))


def has_servers() -> bool:
    """Returns whether the user has named any."""
    return bool(_servers())


def share_with_forks() -> None:
    """Call this before forking processes that may fetch, so that they learn from each other."""
    _servers()


def fetch(build_id: str, warn: Callable[[Note], None]) -> str | None:
    """The debug file's path in the cache, if some server has it.

    `warn` gets a note for each server that this call gives up on, or for a file that is lost.
    """
    if not (servers := _servers()):
        return None
    path = _cache() / build_id / "debuginfo"
    with contextlib.suppress(OSError):
        if path.stat().st_size:
            return str(path)
    for server in servers:
        try:
            if server.download(build_id, path, warn):
                return str(path)
        except OSError as error:
            warn(
                binaries.DOWNLOAD_NOT_SAVED(
                    server=server.name, folder=_cache(), reason=error.strerror
                )
            )
    return None
