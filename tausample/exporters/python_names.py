"""Keeps Python functions of one name apart, in the outputs that give a frame no position."""

from collections import defaultdict

from tausample.analysis.python import own_files
from tausample.catalog.groups import Group
from tausample.profile.tree import MODULE_BODY, Site, Tree
from tausample.text.printable import printable
from tausample.text.python_paths import short_path


def _scripts(tree: Tree) -> set[str | None]:
    """Returns the files whose `<module>` is the outermost Python frame of a stack."""
    found, is_in_python = set(), [False]
    for _, parent, site in tree.below_root():
        is_python = site.group == Group.PYTHON
        if is_python and not is_in_python[parent] and site.function == MODULE_BODY:
            found.add(site.module)
        is_in_python.append(is_python or is_in_python[parent])
    return found


class FileTags:
    """Gives what must follow a Python function's name, as in `<module> (numpy/__init__.py)`.

    That is nothing unless several files have the name. Among those, the script's function keeps
    its plain name, or else the only one of the user's does.
    """

    def __init__(self, tree: Tree) -> None:
        files: dict[str | None, set[str]] = defaultdict(set)
        for site in set(tree.sites) if tree.has_python else ():
            if site.group == Group.PYTHON and site.module:
                files[site.function].add(site.module)
        shared = {function: paths for function, paths in files.items() if len(paths) > 1}
        favoured = (_scripts(tree), own_files.of_tree(tree)) if shared else ()
        self._tags: dict[tuple[str | None, str | None], str] = {}
        for function, paths in shared.items():
            plain = next((paths & each for each in favoured if len(paths & each) == 1), set())
            is_short_enough = len(set(map(short_path, paths))) == len(paths)
            for path in paths - plain:
                shown = short_path(path) if is_short_enough else path
                self._tags[function, path] = printable(f" ({shown})")

    def of(self, site: Site) -> str:
        return self._tags.get((site.function, site.module), "")
