"""How a job's collectors agree on one directory, and learn that all of them have finished.

They share only a file system. So every decision is a rename, a symlink or an exclusive create,
which NFS keeps atomic, and none takes a lock.
"""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tausample.errors import TausampleError
from tausample.printable import counted
from tausample.sampler import output
from tausample.sampler.cluster.steps import Step
from tausample.sampler.user import as_calling_user

FOLDER = ".job"
_RUNNING, _DONE = ".running", ".done"
_BEAT_SECONDS, _SILENT_SECONDS = 1, 8


def _unique() -> str:
    return f".tausample-{os.urandom(8).hex()}"


def _claim(step: Step) -> Path:
    return Path(f".tausample-{step.key}")


def _agreed_program(step: Step, program: str) -> str:
    """The nodes of an MPMD job run different ones."""
    with contextlib.suppress(OSError), as_calling_user():
        with contextlib.suppress(FileExistsError):
            _claim(step).symlink_to(output.safe_name(os.path.basename(program)))
        return os.readlink(_claim(step))
    return program


def _make_or_join(path: Path, step: Step) -> None:
    """The directory appears with the job's key in it, or not at all."""
    mark = Path(FOLDER, step.key)
    if not os.path.lexists(path):
        draft = path.with_name(_unique())
        draft.mkdir()
        try:
            (draft / FOLDER).mkdir()
            (draft / mark).touch()
            draft.rename(path)
        except OSError as error:
            Roll(draft).remove()
            with contextlib.suppress(OSError):
                draft.rmdir()
            if not os.path.lexists(path):
                raise error from None
    if not (os.path.exists(path / mark) and _is_ours(path / mark)):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))


def _is_ours(mark: Path) -> bool:
    """By a new file's owner, which under sudo or root squashing is not our own uid."""
    probe = mark.with_name(_unique())
    try:
        probe.touch()
        return probe.stat().st_uid == mark.stat().st_uid
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()


def agree_on_directory(requested: Path | None, program: str, step: Step) -> Path:
    if not requested and step.local_size < step.size:
        program = _agreed_program(step, program)
    return output.create(requested, program, lambda path: _make_or_join(path, step))


def drop_claim(step: Step) -> None:
    with contextlib.suppress(OSError), as_calling_user():
        _claim(step).unlink()


class Roll:
    """A hidden folder in the recording, with an empty file for each node's collector."""

    def __init__(self, directory: Path) -> None:
        self.folder = directory / FOLDER
        self._own = self.folder / f"{os.urandom(8).hex()}{_RUNNING}"

    def entries(self) -> list[str]:
        with contextlib.suppress(OSError), as_calling_user():
            return [name for name in os.listdir(self.folder) if name.endswith((_RUNNING, _DONE))]
        return []

    def enter(self) -> None:
        try:
            with as_calling_user():
                self._own.touch()
        except OSError as error:
            raise TausampleError(
                f"Cannot write to {self.folder.parent}: {error.strerror}.",
                "Give -o a place that every node may write to.",
            ) from error

    def withdraw(self) -> None:
        with contextlib.suppress(OSError), as_calling_user():
            self._own.unlink()

    @contextlib.contextmanager
    def showing_life(self) -> Iterator[None]:
        """Meanwhile its file grows."""
        is_over = threading.Event()

        def beat(fd: int) -> None:
            with contextlib.suppress(OSError):
                while not is_over.wait(_BEAT_SECONDS):
                    os.write(fd, b".")
            os.close(fd)

        with contextlib.suppress(OSError), as_calling_user():
            fd = os.open(self._own, os.O_WRONLY | os.O_SYNC)
            threading.Thread(target=beat, args=(fd,), daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def sign_off(self, ranks: int) -> None:
        with contextlib.suppress(OSError), as_calling_user():
            self._own.rename(self._own.with_suffix(f".{ranks}{_DONE}"))

    def ranks_finished(self) -> int | None:
        """None while some collector has not, or once the job is concluded."""
        entries = self.entries()
        if not entries or any(name.endswith(_RUNNING) for name in entries):
            return None
        return sum(int(count) for name in entries if (count := name.split(".")[-2]).isdecimal())

    def claim_receipt(self, ranks: int) -> bool:
        """True for one caller. Ranks that come later still get another."""
        with contextlib.suppress(OSError), as_calling_user():
            (self.folder / f"receipt-{ranks}").touch(exist_ok=False)
            return True
        return False

    def _signs_of_life(self) -> dict[str, int]:
        sizes = {}
        for name in filter(lambda name: name.endswith(_RUNNING), self.entries()):
            # Only opening it makes an NFS client ask the server.
            with contextlib.suppress(OSError), as_calling_user(), (self.folder / name).open() as f:
                sizes[name] = os.fstat(f.fileno()).st_size
        return sizes

    def wait_for_all(
        self, show_progress: Callable[[str, float], None], is_late: Callable[[], bool]
    ) -> None:
        """Or until those that are left give no sign of life."""
        started = changed_at = time.monotonic()
        seen: dict[str, int] = {}
        while (signs := self._signs_of_life()) and not is_late():
            now = time.monotonic()
            if signs != seen:
                seen, changed_at = signs, now
            elif now - changed_at > _SILENT_SECONDS:
                break
            show_progress(f"waiting for {counted(len(signs), 'node')}", now - started)
            time.sleep(min(0.02 + (now - started) / 10, 0.5))

    def remove(self) -> None:
        """After this, nobody joins the recording."""
        with contextlib.suppress(OSError), as_calling_user():
            gone = self.folder.rename(self.folder.with_name(_unique()))
            for name in os.listdir(gone):
                (gone / name).unlink()
            gone.rmdir()
