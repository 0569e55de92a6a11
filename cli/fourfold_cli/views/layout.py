"""Parts that the views share."""

from collections.abc import Iterable, Sequence
from datetime import UTC

from rich.console import Group, RenderableType
from rich.text import Text

from fourfold.v1 import metrics_pb2 as pb
from fourfold_cli.terminal import moment, percent, plural, segment_name, text

ROW_LIMIT = 20
DAY = 86400


def sections(parts: Iterable[RenderableType | None]) -> Group:
    """The parts that exist, with an empty line between them."""
    spaced = [piece for part in parts if part is not None for piece in (Text(), part)]
    return Group(*spaced[1:])


def title(selection: pb.Selection, *details: str) -> Text:
    where = [f"{key}={value}" for key, value in sorted(selection.where.items())]
    where += [f"{key.name}!={value}" for key in selection.where_not for value in key.values]
    rest = "".join(f"  {detail}" for detail in (version_of(selection), *where, *details) if detail)
    return Text.assemble(text(selection.monitor, "bold"), text(rest, "dim"))


def version_of(message: pb.Selection | pb.GetThresholdResponse | pb.GetCurvesResponse) -> str:
    """Names the version that a selection or an answer is for, if there is one."""
    if not message.HasField("version"):
        return ""
    return f"version {message.version}" if message.version else "rows without a version"


def chosen_version(
    request: pb.GetThresholdRequest | pb.GetCurvesRequest,
    response: pb.GetThresholdResponse | pb.GetCurvesResponse,
) -> str:
    """For a title: which versions the answer is for, unless the selection says so."""
    if request.selection.HasField("version"):
        return ""
    return version_of(response) or ("versions pooled" if request.pool_versions else "")


def coverage(part: pb.Slice, kind: int = pb.KIND_BINARY) -> str:
    if kind == pb.KIND_RANKING:
        counts = f"{plural(part.predictions, 'list')}, {part.labelled:,.0f} judged"
    else:
        counts = f"{plural(part.predictions, 'prediction')}, {part.labelled:,.0f} labelled"
    counts += f" ({percent(part.labelled, part.predictions)})" if part.predictions else ""
    is_early = part.predictions and not (part.mature or part.HasField("mature_rows"))
    return f"{counts}; labels are still due" if is_early else counts


def basis(answer: pb.Slice | pb.Curves | pb.GetThresholdResponse) -> list[Text]:
    """What an answer's labels rest on, where that is not simply its labelled rows."""
    lines = []
    if answer.HasField("mature_rows"):
        mature = answer.mature_rows
        rows = plural(mature.predictions, "mature row")
        lines.append(f"What needs labels uses the {rows} before {moment(mature.end)} UTC.")
    if answer.estimated:
        rows = plural(answer.estimated, "row")
        lines.append(f"The outcomes of {rows} are estimated from observed rows of like score.")
    return [text(line, "dim") for line in lines]


def has_periods(request: pb.GetReportRequest) -> bool:
    return request.HasField("every") or request.every_months > 0


def slice_name(request: pb.GetReportRequest, part: pb.Slice) -> str:
    names = [segment_name(part.segments, request.by)] if request.by else []
    if request.every_months:
        names.insert(0, f"{part.start.ToDatetime(UTC):%Y-%m}")
    elif request.HasField("every"):
        day = f"{part.start.ToDatetime(UTC):%Y-%m-%d}"
        names.insert(0, moment(part.start) if request.every.seconds % DAY else day)
    return " ".join(names)


def left_out(shown: Sequence[object], total: int, which: str) -> list[Text]:
    if len(shown) == total:
        return []
    return [text(f"The {len(shown)} {which} of {total:,}; --all shows the rest.", "dim")]
