"""Names a recording's addresses again, and stores the names that are better."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tausample.crew import Forks
from tausample.errors import TausampleError
from tausample.loaders import late_names, node_files
from tausample.loaders.late_names import Answers, Wanted
from tausample.recording import reader, writer
from tausample.recording.reader import CollectorFile


@dataclass
class Outcome:
    improved: int = 0
    total: int = 0
    # Each once, in the order of meeting them.
    problems: dict[str, None] = field(default_factory=dict)
    nameless: dict[tuple[str, str | None], None] = field(default_factory=dict)  # path, build id


def _survey(path: Path) -> tuple[CollectorFile, Wanted]:
    file = reader.read_file(path, skims=True)
    return file.outline(), Wanted.of(file, file.frames)


def _update(answers: Answers, path: Path) -> Outcome:
    file = reader.read_file(path)
    found, problems = answers.for_file(file, file.frames)
    better = {
        frame: scopes
        for frame, scopes in found.items()
        if frame not in file.names
        or late_names.detail(scopes) > late_names.detail(file.names[frame])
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
        file.frames[f][0] for f in file.frames if f in names and not late_names.detail(names[f])[0]
    }
    lacking = (file.modules[each] for each in sorted(nameless & file.modules.keys()))
    return Outcome(
        len(better),
        len(file.frames),
        {
            f"{file.modules[m].path}: {text}": None
            for m, texts in problems.items()
            for text in texts
        },
        {(module.path, module.build_id): None for module in lacking if module.kind == "file"},
    )


def name_again(
    source: Path, directories: Sequence[str], show_progress: Callable[[str, float], None]
) -> Outcome:
    outcome, wanted, outlines = Outcome(), Wanted(), []
    with contextlib.closing(Forks()) as crew:
        paths = node_files.paths_for(source, crew)
        for outline, addresses in crew.map(_survey, paths):
            outlines.append(outline)
            wanted.add(addresses)
        reader.insist_on_contents(source, outlines)
        answers = late_names.resolve(wanted, directories, show_progress)
        for own in crew.map(functools.partial(_update, answers), paths):
            outcome.improved += own.improved
            outcome.total += own.total
            outcome.problems |= own.problems
            outcome.nameless |= own.nameless
    return outcome
