"""The loops view: each loop's own and inclusive time, and its mix of instructions."""

from collections.abc import Iterator, Sequence

from tausample.analysis import support_code
from tausample.analysis.code import loops, mix
from tausample.analysis.code.samples import SampledPiece
from tausample.exporters import units
from tausample.exporters.sections import Column, Expendable, Row, Section, Text, Value
from tausample.views import instructions
from tausample.views.request import NothingToShow, Request
from tausample.views.site_tables import threshold_note

_COLUMNS = [
    Column("%Own", units.SHARE),
    Column("Own", units.MILLISECONDS, "msec"),
    Column("Inclusive", units.MILLISECONDS, "msec"),
    *(Column(f"%{name.capitalize()}", units.WHOLE_SHARE) for name in mix.Mix._fields),
    Column("Vector", units.INTEGER, "bits"),
]
_EXPENDABLE = [Expendable("%Other", 44), Expendable("Vector bits", 36), Expendable("Own msec", 30)]
# A loop's mix is shown if the recording has the instructions for this share of its own time.
_LEAST_KNOWN = 0.5
_TIMES = "Own time is CPU time outside inner loops, and outside calls that are not inlined."
_MIX = "The mix is of a loop's own instructions. Scalar is floating-point arithmetic."
_NO_MIX = "A recording keeps the instructions of hot loops only; the others have no mix."


def _mix(own_time: float, pieces: Sequence[SampledPiece]) -> list[Value]:
    is_known = sum(piece.time for piece in pieces) >= _LEAST_KNOWN * own_time
    if found := mix.of_pieces(pieces) if is_known else None:
        return [*found, 8 * mix.widest_vector(pieces) or None]
    return [None] * (len(mix.Mix._fields) + 1)


def _weight(loop: loops.LoopTime) -> float:
    """A library's loop counts by its own time, or one sample would list every loop around it."""
    return loop.own if support_code.is_library(loop.site.module or "") else loop.inclusive


def sections(request: Request) -> Iterator[Section]:
    case, total = request.case, request.summary.total
    found = loops.times(request.data, case.sampled_places)
    if not found:
        raise NothingToShow(
            "No sample in this selection lies in a loop that is known.",
            "Loops are found in the machine code of what `tausample run` has sampled.",
        )
    least = min(request.least_share * total * case.rank_count, max(map(_weight, found)))
    count, found = len(found), [loop for loop in found if _weight(loop) >= least]
    if request.order == "inclusive":
        found.sort(key=lambda loop: (-loop.inclusive, -loop.own))
    else:
        found.sort(key=lambda loop: (-loop.own, -loop.inclusive))
    pieces, rows = loops.pieces_by_loop(case.sampled_pieces), []
    for loop in found[: request.limit]:
        own, inclusive = loop.own / case.rank_count, loop.inclusive / case.rank_count
        times = [own / total if total else None, own, inclusive]
        rows.append(Row([*times, *_mix(loop.own, pieces.get(loop.site, ()))], loop.site))
    notes: list[Text] = threshold_note(request) if len(found) < count else []
    notes += [_TIMES, _MIX if request.data.code.pieces else instructions.NONE_KEPT]
    if request.data.code.pieces and any(row.values[-2] is None for row in rows):
        notes.append(_NO_MIX)
    yield Section(
        title="Loops",
        columns=_COLUMNS,
        name_heading="Loop",
        rows=rows,
        rows_left_out=len(found) - len(rows),
        notes=notes,
        expendable=_EXPENDABLE,
    )
