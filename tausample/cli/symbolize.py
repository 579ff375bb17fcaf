"""tausample symbolize"""

from pathlib import Path

import click

from tausample.cli.console import Console
from tausample.errors import TausampleError
from tausample.printable import counted


@click.command("symbolize")
@click.argument("recording", type=click.Path(path_type=Path, readable=False))
@click.option(
    *("--debug-dir", "directories"),
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    multiple=True,
    metavar="DIR",
    help="Holds debug files or unstripped copies, at any depth. Repeats.",
)
def command(recording: Path, directories: tuple[str, ...]) -> None:
    """Name a recording's addresses again, with better debug files.

    Only files with the build id that ran are used, and no name is replaced by a worse one.
    """
    from tausample.loaders import late_names
    from tausample.recording import reader, writer

    console, improved, total = Console(), 0, 0
    for file in reader.read(recording):
        found, problems = late_names.find_names(file, file.frames, directories, console.progress)
        better = {
            frame: scopes
            for frame, scopes in found.items()
            if frame not in file.names
            or late_names.detail(scopes) > late_names.detail(file.names[frame])
        }
        for module, texts in problems.items():
            for text in texts:
                console.say(f"warning: {file.modules[module].path}: {text}; its names are kept.")
        mended = {file.frames[frame][0] for frame in better}
        try:
            if better:
                writer.add_names(file.path, better, {module: problems[module] for module in mended})
        except OSError as error:
            raise TausampleError(
                f"Cannot update {file.path}: {error.strerror}. It is unchanged.",
                "Work on a copy that you may write to.",
            ) from error
        names = file.names | better
        nameless = {
            file.frames[f][0]
            for f in file.frames
            if f in names and not late_names.detail(names[f])[0]
        }
        for lacking in (file.modules[each] for each in sorted(nameless & file.modules.keys())):
            if lacking.kind == "file":
                console.say(
                    f"still unresolved in part: {lacking.path} (build id {lacking.build_id})"
                )
        improved, total = improved + len(better), total + len(file.frames)
    console.say(f"{improved:,} of {counted(total, 'address', 'addresses')} got better names.")
