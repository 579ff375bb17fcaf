"""Reads TAU's files with none of tausample's code."""

import re
from pathlib import Path
from xml.etree import ElementTree


class TauProfile:
    """One profile.N.C.T file, read by the rules that pprof has."""

    def __init__(self, path):
        first, heading, *lines = Path(path).read_text().splitlines()
        count = int(first.split()[0])
        self.metadata = {
            each.findtext("name"): each.findtext("value")
            for each in ElementTree.fromstring(heading.rpartition(" # ")[2])
        }
        rows = [re.fullmatch(r'"(.*)" (.*) 0 GROUP="(.*)" ', line) for line in lines[:count]]
        self.values = {row[1]: list(map(int, row[2].split())) for row in rows}
        self.groups = {row[1]: row[3] for row in rows}
        assert len(self.values) == count and lines[count] == "0 aggregates"
        events = [re.fullmatch(r'"(.*)" (.*)', line) for line in lines[count + 3 :]]
        self.events = {event[1]: list(map(float, event[2].split())) for event in events}
        heading = [f"{len(self.events)} userevents"] if events else []
        assert lines[count + 1 : count + 2] == heading
