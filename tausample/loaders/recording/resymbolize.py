"""Symbolizes a recording's addresses again, and stores the names that are better."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tausample.errors import TausampleError
from tausample.loaders.recording import node_files, symbolization
from tausample.loaders.recording.symbolization import Answers, Wanted
from tausample.loaders.workers import Forks
from tausample.recording import reader, schema, writer
from tausample.recording.reader import CollectorFile


@dataclass
class Outcome:
    """What symbolizing again achieved: how many frames of how many got better names."""

    improved: int = 0
    total: int = 0
    # These two are ordered sets.
    problems: dict[str, None] = field(default_factory=dict)
    nameless: dict[tuple[str, str | None], None] = field(default_factory=dict)  # path, build id


def _survey(path: Path) -> tuple[CollectorFile, Wanted]:
    file = reader.read_file(path, skims=True)
    return file.outline(), Wanted.of(file, file.frames)


def _update(answers: Answers, path: Path) -> Outcome:
    """Stores in one file the answers that are better than its own."""
    file = reader.read_file(path)
    found, problems = answers.for_file(file, file.frames)
    better = {
        frame: scopes
        for frame, scopes in found.items()
        if frame not in file.names
        or symbolization.detail(scopes) > symbolization.detail(file.names[frame])
    }
    mended = {file.frames[frame][0] for frame in better}
    try:
        if better:
            writer.add_names(path, better, {module: problems[module] for module in mended})
    except OSError as error:
        raise TausampleError(
            f"Cannot update {path}: {error.strerror}. It is unchanged.",
            "Work on a copy that you may write to.",
        ) from error
    names = file.names | better
    nameless = {
        file.frames[f][0]
        for f in file.frames
        if f in names and not symbolization.detail(names[f])[0]
    }
    lacking = (file.modules[each] for each in sorted(nameless & file.modules.keys()))
    return Outcome(
        improved=len(better),
        total=sum(kind != schema.FrameKind.PYTHON for *_, kind in file.frames.values()),
        problems={
            f"{file.modules[m].path}: {text}": None
            for m, texts in problems.items()
            for text in texts
        },
        nameless={(m.path, m.build_id): None for m in lacking if m.kind == schema.ModuleKind.FILE},
    )


def symbolize_again(
    source: Path, directories: Sequence[str], show_progress: Callable[[str, float], None]
) -> Outcome:
    """Symbolizes all of a recording's frames, looking for debug files in `directories` too."""
    outcome, wanted, outlines = Outcome(), Wanted(), []
    with contextlib.closing(Forks()) as pool:
        paths = node_files.paths_for(source, pool)
        for outline, addresses in pool.map(_survey, paths):
            outlines.append(outline)
            wanted.add(addresses)
        reader.insist_on_contents(source, outlines)
        answers = symbolization.resolve(wanted, directories, show_progress)
        for own in pool.map(functools.partial(_update, answers), paths):
            outcome.improved += own.improved
            outcome.total += own.total
            outcome.problems |= own.problems
            outcome.nameless |= own.nameless
    return outcome
