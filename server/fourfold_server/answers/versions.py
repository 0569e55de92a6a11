"""Which version an answer is for, and what a reader must know of the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.metrics.findings import Finding
from fourfold_server.names import listed
from fourfold_server.query.plan import selected_version
from fourfold_server.query.queries import Queries
from fourfold_server.query.result import Result
from fourfold_server.tasks.settings import version_key


def of_one_version(
    queries: Queries,
    selection: pb.Selection,
    by: Sequence[str] = (),
    pool: bool = False,
    lagged: bool = False,
) -> tuple[Result, str | None]:
    """The rows that a threshold or a curve is for, and the name of their version if they have one.

    Unless a version is selected or `pool` is set, they are those of the version in service, just as
    if it were selected. Slices by the version key keep every version.
    """
    serving = None if pool else queries.version_in_service(selection)
    if serving is None and lagged:  # The window may have no rows but its mature ones.
        serving = queries.version_in_service(pb.Selection(monitor=selection.monitor))
    select = partial(queries.select, lagged=lagged)
    if serving is None:
        result = select(selection, by)
        version = selected_version(result.monitor, selection)
        if version is None and not pool and result.total.tally.predictions:
            version = next(iter(result.versions), None)  # The monitor has no other.
        return result, version or None
    narrow = pb.Selection(version=serving)
    narrow.MergeFrom(selection)
    if by and version_key(queries.monitor(selection.monitor)) in by:
        result = replace(select(selection, by), total=select(narrow).total)
    else:
        result = select(narrow, by)
    return result, serving or None


def version_findings(
    queries: Queries, selection: pb.Selection, by: Sequence[str], result: Result
) -> Iterator[Finding]:
    """Findings about scales that clash, and about shadow rows that a reader would miss."""
    if clash := result.total.clash:
        yield Finding("scales_differ", f"Metrics of the pooled scores are undefined, as {clash}.")
    key, served = version_key(result.monitor), result.total.tally.predictions
    if not result.versions or selected_version(result.monitor, selection) is not None:
        return
    if key in by:
        if shadows := sum(rows.tally.predictions for rows in result.slices) - served:
            yield Finding(
                "shadows_left_out",
                f"The slices hold {shadows:,.0f} shadow predictions, which the total leaves out: "
                "it counts each id once, by the version that was served.",
            )
    elif not served and (slices := queries.select(selection, [key]).slices):
        names = [rows.segments[key] for rows in slices if rows.tally.predictions]
        if names:
            yield Finding(
                "shadows_left_out",
                "The selection has only shadow predictions, which totals leave out. Select one of "
                f"their versions ({listed(names)}), or group by {key}.",
            )
