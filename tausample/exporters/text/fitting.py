"""Shortens text and names to the room that a terminal has for them."""

from tausample.catalog.groups import Group
from tausample.exporters.names import function_name, marked_name
from tausample.profile.tree import CONTEXT, WAITS, Site
from tausample.text.cpp_names import in_brief

_DOTS = "..."


def width_of(text: str) -> int:
    """Returns the number of a terminal's cells that a printable text takes."""
    if text.isascii():
        return len(text)
    import wcwidth  # its tables are slow to load, and few profiles need them

    width: int = wcwidth.wcswidth(text)
    return width if width >= 0 else len(text)


def fitted(text: str, room: int | None) -> str:
    """Returns the start of a text that is too long for `room`. None means that all fits."""
    if room is None or width_of(text) <= room:
        return text
    room = max(room - len(_DOTS), 0)
    start = text[:room]
    while width_of(start) > room:
        start = start[:-1]
    return start + " " * (room - width_of(start)) + _DOTS


def fitted_end(text: str, room: int | None) -> str:
    """Like `fitted`, but keeps the end of the text."""
    if room is None or width_of(text) <= room:
        return text
    end = text[len(_DOTS) - room :] if room > len(_DOTS) else ""
    while end and width_of(end) > room - len(_DOTS):
        end = end[1:]
    return _DOTS + end


def fitted_site(site: Site, room: int | None) -> str:
    """Returns a site's name within `room`.

    It gives up, in this order: the parameters, a module with no line, the [KIND] in front, and the
    start of the function's name.
    """
    if room is None or width_of(marked_name(site)) <= room or site.group == Group.LOOP:
        return fitted(marked_name(site), room)
    site = site._replace(function=site.function and in_brief(site.function))
    if width_of(marked_name(site)) > room and site.function and not site.line:
        site = site._replace(group=Group.NOTE)
    if width_of(marked_name(site)) <= room:
        return marked_name(site)
    # The Exclusive column still tells a sample from a caller, but not from a context or a wait.
    needs_kind = site.kind in (CONTEXT, *WAITS)
    name = marked_name(site, with_kind=needs_kind)
    if width_of(name) <= room or needs_kind:
        return fitted(name, room)
    return fitted_end(function_name(site) + (f":{site.line}" if site.line else ""), room)
