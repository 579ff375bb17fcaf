"""Holds unwind tables and each process's mappings in BPF's maps."""

import struct
from collections.abc import Sequence

import numpy as np

from tausample.backend.unwind_maps import LoadedTable, WalkableMapping
from tausample.bpf import layouts, libbpf
from tausample.columns.tables import Array

MAX_ROWS = 4 << 20
MAX_RULES = 32768
_ABOVE_EVERY_ADDRESS = 1 << 62


class LocalUnwindMaps:
    """The `UnwindMaps` of BPF programs that this process has loaded."""

    def __init__(self, programs: libbpf.Object) -> None:
        self._rows, self._rules = programs.map("ts_rows"), programs.map("ts_rules")
        self._spaces, self._hints = programs.map("ts_spaces"), programs.map("ts_hints")
        self._row_count = 0
        self._given_hints: dict[bytes, int] = {}
        self._rule_indices = {bytes(layouts.RULE.itemsize): 0}

    def _intern(self, rules: Sequence[bytes]) -> list[int]:
        """Returns each rule's index in BPF's array, storing new ones; 0 if there is no room."""
        known, first = self._rule_indices, len(self._rule_indices)
        new = [rule for rule in dict.fromkeys(rules) if rule not in known][: MAX_RULES - first]
        if new:
            self._rules.write(first, b"".join(new), layouts.RULE.itemsize)
            known.update((rule, index) for index, rule in enumerate(new, first))
        return [known.get(rule, 0) for rule in rules]

    def load(self, rows: Array, rules: Array) -> LoadedTable | None:
        if not 0 < len(rows) <= MAX_ROWS - self._row_count:
            return None
        shared = rows.copy()
        shared["rule"] = np.array(self._intern(rules.view(layouts.RULE).tolist()))[rows["rule"]]
        self._rows.write(self._row_count, shared.tobytes(), layouts.ROW.itemsize)
        self._row_count += len(rows)
        return LoadedTable(self._row_count - len(rows), len(rows))

    def hint(self, table: LoadedTable, address: int, is_for_stretch: bool, rule: bytes) -> None:
        key = np.array((table.first_row, address, is_for_stretch), layouts.HINT_KEY).tobytes()
        (index,) = self._intern([rule])
        # A rule is not given twice, because the kernel skips samples on a CPU while a map system
        # call is under way there.
        if self._given_hints.get(key) != index and self._hints.update(key, struct.pack("I", index)):
            self._given_hints[key] = index

    def publish(self, image: int, generation: int, mappings: Sequence[WalkableMapping]) -> None:
        mappings = mappings[: layouts.MAX_MAPPINGS]
        space = np.zeros((), layouts.SPACE)
        space["generation"], space["count"] = generation, len(mappings)
        space["mappings"]["start"] = _ABOVE_EVERY_ADDRESS
        for index, (start, end, table_base, table) in enumerate(mappings):
            space["mappings"][index] = (start, end, table_base, *table)
        if not self._spaces.update(struct.pack("I", image), space.tobytes()):
            self.drop(image)

    def drop(self, image: int) -> None:
        self._spaces.delete(struct.pack("I", image))
