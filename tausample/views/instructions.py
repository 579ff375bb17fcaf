"""The part of the source view that lists hot machine code, with the time at each instruction."""

from collections.abc import Iterator

from tausample.analysis.code.samples import SampledPiece
from tausample.exporters.names import site_name
from tausample.exporters.units import milliseconds
from tausample.profile.tree import Site
from tausample.text.printable import printable
from tausample.views.request import Request

SKID = "A sample is taken when an instruction ends, so a slow one's time is on the next."
NONE_KEPT = "This profile holds no instructions. `tausample run` keeps those of hot code."
_AROUND = 12  # instructions that are shown before and after one that has samples


def _is_in(function: Site, site: Site) -> bool:
    return (site.function, site.file, site.module, site.address) == (
        function.function,
        function.file,
        function.module,
        function.address,
    )


def _lines_by_address(piece: SampledPiece, function: Site) -> dict[int, int]:
    """Returns the line of `function` that each sampled instruction is from, or is inlined at."""
    tree, found = piece.data.tree, {}
    for node, address in zip(*(piece.places[k].tolist() for k in ("node", "address")), strict=True):
        at = node
        while tree.sites[at].module == piece.piece.module and not _is_in(function, tree.sites[at]):
            at = tree.parents[at]
        if _is_in(function, tree.sites[at]):
            found[address] = tree.sites[at].line
    return found


def _listing(piece: SampledPiece, function: Site, request: Request) -> Iterator[str]:
    total, rank_count = request.summary.total, request.summary.rank_count
    what = site_name(piece.loop, whole_paths=False) if piece.loop else "code outside loops"
    yield ""
    yield f"Instructions of the {what}: {milliseconds(piece.time / rank_count)} ms"
    yield f"{'%Time':>6} {'Self ms':>9} {'Address':>9} {'Line':>6}"
    instructions, lines = piece.decoded.instructions, _lines_by_address(piece, function)
    sampled = [at for at, each in enumerate(instructions) if piece.times[each.address]]
    near = {at + step for at in sampled for step in range(-_AROUND, _AROUND + 1)}
    next_address = None
    for each in (each for at, each in enumerate(instructions) if at in near):
        if next_address not in (None, each.address):
            yield f"{'...':>33}"
        next_address, time = each.address + each.size, piece.times[each.address] / rank_count
        share = f"{100 * time / total:.1f}" if time and total else ""
        cost = f"{share:>6} {milliseconds(time) if time else '':>9}"
        line = lines.get(each.address) or ""
        yield f"{cost} {each.address:>#9x} {line:>6}  {printable(each.text)}"


def of_function(request: Request, function: Site) -> Iterator[str]:
    """Yields the listings of the pieces whose hottest line is in a function."""
    least = request.least_share * request.summary.total * request.summary.rank_count
    sites = request.data.tree.sites
    for piece in request.case.sampled_pieces:
        if piece.time >= least and _is_in(function, sites[piece.hottest_node]):
            yield from _listing(piece, function, request)
