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
from tausample.linux import private_files
from tausample.sampler.cluster.steps import Step, digest
from tausample.sampler.system import output
from tausample.sampler.system.user import as_calling_user
from tausample.text.printable import counted

FOLDER = ".job"
_RUNNING, _DONE, _SUMMARY = ".running", ".done", "summary-"
_RANK = ".rank-"
_BEAT_SECONDS, _SILENT_SECONDS = 1, 8


def _unique() -> str:
    return f".tausample-{os.urandom(8).hex()}"


def _claim(step: Step) -> Path:
    return Path(f".tausample-{step.key}")


def _agreed_program(step: Step, program: str) -> str:
    """Returns the program to name the recording after: that of the first node to ask.

    The nodes of an MPMD job run different ones.
    """
    with contextlib.suppress(OSError), as_calling_user():
        with contextlib.suppress(FileExistsError):
            _claim(step).symlink_to(output.safe_name(os.path.basename(program)))
        return os.readlink(_claim(step))
    return program


def _make_or_join(path: Path, step: Step) -> None:
    """Makes the job's directory, or accepts the one that another of its nodes has made.

    The directory appears with the job's key in it, or not at all. Raises FileExistsError if it is
    another job's.
    """
    mark = Path(FOLDER, step.key)
    if not os.path.lexists(path):
        draft = path.with_name(_unique())
        private_files.make_folder(draft)
        try:
            private_files.make_folder(draft / FOLDER)
            private_files.write(draft / mark)
            draft.rename(path)
        except OSError as error:
            NodeRegistry(draft).remove()
            with contextlib.suppress(OSError):
                draft.rmdir()
            if not os.path.lexists(path):
                raise error from None
    if not (os.path.exists(path / mark) and _is_ours(path / mark)):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    if step.rank_if_nameless is not None:
        private_files.write(path / FOLDER / f"{_RANK}{step.rank_if_nameless}")


def _is_ours(mark: Path) -> bool:
    """Returns whether a file has the owner that a new file of this process gets.

    Under sudo or root squashing that is not the process's own uid.
    """
    probe = mark.with_name(_unique())
    try:
        private_files.write(probe)
        return probe.stat().st_uid == mark.stat().st_uid
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()


def agree_on_directory(requested: Path | None, program: str, step: Step) -> Path:
    """Returns the recording's directory, which is the same on all nodes of a step."""
    if not requested and not step.is_on_one_node:
        program = _agreed_program(step, program)
    return output.create(requested, program, lambda path: _make_or_join(path, step))


def drop_claim(step: Step) -> None:
    """Removes the link by which a step's nodes have agreed on a program's name."""
    with contextlib.suppress(OSError), as_calling_user():
        _claim(step).unlink()


@contextlib.contextmanager
def turn_to_tell(step: Step | None, message: str, seconds: float) -> Iterator[bool]:
    """Gives False if another of the step's nodes has told the same message within `seconds`.

    The block lasts that long on the node that is to tell it.
    """
    link, is_ours = None, True
    if step and not step.is_on_one_node:
        try:
            with as_calling_user():
                (path := Path(f"{_claim(step)}-{digest(message)}")).symlink_to("told")
            link = path
        except OSError as error:
            is_ours = not isinstance(error, FileExistsError)
    until = time.monotonic() + seconds
    try:
        yield is_ours
        if link:
            time.sleep(max(until - time.monotonic(), 0))
    finally:
        with contextlib.suppress(OSError), as_calling_user():
            if link:
                link.unlink()


class NodeRegistry:
    """A hidden folder in the recording, with an empty file for each node's collector."""

    def __init__(self, directory: Path) -> None:
        self.folder = directory / FOLDER
        self._own = self.folder / f"{os.urandom(8).hex()}{_RUNNING}"

    def entries(self) -> list[str]:
        """Returns the file names of the collectors that are running or have finished."""
        with contextlib.suppress(OSError), as_calling_user():
            return [name for name in os.listdir(self.folder) if name.endswith((_RUNNING, _DONE))]
        return []

    def lasting_files(self) -> list[Path]:
        """Returns the job's key and launcher environment, but none of the collectors' files."""
        with contextlib.suppress(OSError), as_calling_user():
            return [
                self.folder / name
                for name in os.listdir(self.folder)
                if not (name.endswith((_RUNNING, _DONE)) or name.startswith((".", _SUMMARY)))
            ]
        return []

    def enter(self) -> None:
        """Registers this collector as running."""
        try:
            with as_calling_user():
                private_files.write(self._own)
        except OSError as error:
            raise TausampleError(
                f"Cannot write to {self.folder.parent}: {error.strerror}.",
                "Give -o a place that every node may write to.",
            ) from error

    def claim_rank(self, rank: int) -> bool:
        """Returns False if the recording has that rank already, so that it is another launch's."""
        try:
            with as_calling_user():
                private_files.write(self.folder / f"{_RANK}{rank}")
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def _enter_again(self) -> None:
        """Restores this collector's file, in case the program has deleted the recording."""
        with contextlib.suppress(OSError), as_calling_user():
            private_files.write(self._own)

    def withdraw(self) -> None:
        """Removes this collector, which has failed to start."""
        with contextlib.suppress(OSError), as_calling_user():
            self._own.unlink()

    @contextlib.contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Makes this collector's file grow during the block, so that `wait_for_all` waits on."""
        is_over = threading.Event()

        def beat(fd: int) -> None:
            with contextlib.suppress(OSError):
                while not is_over.wait(_BEAT_SECONDS):
                    os.write(fd, b".")
            os.close(fd)

        self._enter_again()
        with contextlib.suppress(OSError), as_calling_user():
            fd = os.open(self._own, os.O_WRONLY | os.O_SYNC)
            threading.Thread(target=beat, args=(fd,), daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    def sign_off(self, ranks: int) -> None:
        """Marks this collector as finished, with the number of ranks that it has recorded."""
        self._enter_again()
        with contextlib.suppress(OSError), as_calling_user():
            self._own.rename(self._own.with_suffix(f".{ranks}{_DONE}"))

    def ranks_finished(self) -> int | None:
        """Returns how many ranks were recorded; None while a collector runs, and after `remove`."""
        entries = self.entries()
        if not entries or any(name.endswith(_RUNNING) for name in entries):
            return None
        return sum(int(count) for name in entries if (count := name.split(".")[-2]).isdecimal())

    def claim_summary(self, ranks: int) -> bool:
        """Returns True for the one caller that is to print the run summary for this many ranks."""
        with contextlib.suppress(OSError), as_calling_user():
            private_files.write(self.folder / f"{_SUMMARY}{ranks}")
            return True
        return False

    def _heartbeats(self) -> dict[str, int]:
        """Returns the size of each running collector's file."""
        sizes = {}
        for name in filter(lambda name: name.endswith(_RUNNING), self.entries()):
            # Only opening it makes an NFS client ask the server.
            with contextlib.suppress(OSError), as_calling_user(), (self.folder / name).open() as f:
                sizes[name] = os.fstat(f.fileno()).st_size
        return sizes

    def wait_for_all(
        self, show_progress: Callable[[str, float], None], is_late: Callable[[], bool]
    ) -> None:
        """Waits until all collectors have finished, or until those left have no heartbeat."""
        started = changed_at = time.monotonic()
        seen: dict[str, int] = {}
        while (beats := self._heartbeats()) and not is_late():
            now = time.monotonic()
            if beats != seen:
                seen, changed_at = beats, now
            elif now - changed_at > _SILENT_SECONDS:
                break
            show_progress(f"waiting for {counted(len(beats), 'node')}", now - started)
            time.sleep(min(0.02 + (now - started) / 10, 0.5))

    def remove(self) -> None:
        """Removes the registry, after which no collector can join the recording."""
        with contextlib.suppress(OSError), as_calling_user():
            gone = self.folder.rename(self.folder.with_name(_unique()))
            for name in os.listdir(gone):
                (gone / name).unlink()
            gone.rmdir()
