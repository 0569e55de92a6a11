"""Predictions and labels: check each row, decide it, and pass it on to be joined or counted."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import class_finder, cost_table, listed, quoted, unknown_class
from fourfold_server.errors import Invalid
from fourfold_server.ingest.cells import event_times, segment_numbers
from fourfold_server.ingest.columns import Columns, Receipt, split_by_id
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.join import early_label, join
from fourfold_server.ingest.parcel import Parcel
from fourfold_server.monitors import name_problem
from fourfold_server.tally import groups
from fourfold_server.tally.decisions import GIVEN, NO_CLASS
from fourfold_server.tally.rows import count_rows
from fourfold_server.tally.table import EMPTY, Array, Table, concatenate

_UNKNOWN = np.iinfo(np.int16).min
_TOO_MANY_NAMES = "the labels have more different names than a monitor can have classes"


def count_predictions(
    context: Context, predictions: Sequence[Receipt], labels: Sequence[Receipt]
) -> Array:
    """Returns the turn of the batch of each duplicate."""
    anonymous = identified = label_events = EMPTY
    if predictions:
        columns = Columns(predictions)
        anonymous, identified = split_by_id(columns, _rows(context, columns), context.monitor.id)
    if labels:
        label_events = _label_events(context, Columns(labels))
    if anonymous:
        context.note_new(anonymous)
        placed = anonymous.replace(bucket=context.bucket(anonymous["time"]))
        context.add(count_rows(placed, context.monitor.settings.max_bins))
    if not identified and not label_events:
        return np.empty(0, int)
    if identified:
        inline = Table(len(identified), **{k: identified[k] for k in ("hash", "actual", "turn")})
        label_events = concatenate([inline.take(inline.full("actual") != NO_CLASS), label_events])
    return join(context, identified, label_events)


def check_predictions(settings: pb.Monitor, parcel: Parcel) -> None:
    """The checks of a whole batch that need the monitor's settings."""
    if parcel.declaration and not math.isfinite(parcel.declaration.threshold):
        raise Invalid("the threshold must be a finite number")
    if "groups" in parcel.texts and "scores" not in parcel.numbers and not parcel.class_scores:
        raise Invalid("rows that have groups need scores")
    if parcel.class_scores and "scores" in parcel.numbers:
        raise Invalid("give scores or class_scores, not both")
    _class_columns(settings, parcel)


def _class_columns(settings: pb.Monitor, parcel: Parcel) -> list[Array]:
    """The batch's class scores in the monitor's order."""
    if not parcel.class_scores or list(parcel.class_scores) == settings.classes:
        return list(parcel.class_scores.values())
    find = class_finder(settings)
    names = {find(name): name for name in parcel.class_scores}
    if None in names:
        raise Invalid(f"class_scores: {unknown_class(names[None], settings)}")
    if len(names) < len(parcel.class_scores):
        raise Invalid(f"class_scores names a class twice: {listed(parcel.class_scores)}")
    if missing := [name for number, name in enumerate(settings.classes) if number not in names]:
        raise Invalid(f"class_scores needs a column for every class, and lacks {listed(missing)}")
    return [parcel.class_scores[names[number]] for number in range(len(names))]


def _rows(context: Context, columns: Columns) -> Table:
    binary = context.monitor.settings.kind == pb.KIND_BINARY
    rows = (_binary_decisions if binary else _multiclass_decisions)(context, columns)
    find = class_finder(context.monitor.settings)
    predicted = _classes(context, columns, "predicted", find)
    if predicted is not None:
        given = predicted != NO_CLASS
        rows = rows.replace(
            decided=np.where(given, predicted, rows["decided"]),
            decided_by=np.where(given, np.int16(GIVEN), rows["decided_by"]),
        )
    columns.reject(rows["decided"] < 0, lambda _: "the row has no score and no predicted class")
    actual = _classes(context, columns, "labels", find)
    rows = rows.replace(
        actual=np.int16(NO_CLASS) if actual is None else actual,
        weight=_non_negative(columns, "weight", 1),
        amount=_non_negative(columns, "amount", 0),
        group=columns.hashed("groups", groups.HASH_BITS),
        time=event_times(columns, context.time),
    )
    return rows.replace(segment=segment_numbers(columns, context.transaction, context.monitor))


def _binary_decisions(context: Context, columns: Columns) -> Table:
    settings = context.monitor.settings
    each = [
        _class_columns(settings, parcel)[1] if parcel.class_scores else parcel.numbers.get("scores")
        for parcel in columns.parcels
    ]
    scores = columns.joined(each, np.nan)
    if scores is None:
        return Table(columns.size, decided=np.int16(NO_CLASS))
    scored = columns.each_batch([array is not None for array in each])
    if not (finite := np.isfinite(scores)).all():
        columns.reject(scored & ~finite, lambda row: f"the score is {_not_finite(scores[row])}")
    in_force = settings.threshold if settings.HasField("threshold") else 0.5
    threshold = columns.each_batch([_own_threshold(p, in_force) for p in columns.parcels])
    decided = (scores >= threshold).view(np.int8)
    return Table(
        columns.size,
        score=scores,
        unscored=~scored,
        decided=decided if scored.all() else np.where(scored, decided, NO_CLASS),
        decided_by=np.where(
            threshold == in_force, context.monitor.threshold_number, np.int16(GIVEN)
        ),
    )


def _own_threshold(parcel: Parcel, otherwise: float) -> float:
    declaration = parcel.declaration
    return declaration.threshold if declaration and declaration.HasField("threshold") else otherwise


def _multiclass_decisions(context: Context, columns: Columns) -> Table:
    settings = context.monitor.settings
    # The batches of one run either all have class scores, or none does.
    if not columns.parcels[0].class_scores:
        return Table(columns.size, decided=np.int16(NO_CLASS))
    scores = np.empty((columns.size, len(settings.classes)), order="F")
    by_class = zip(*(_class_columns(settings, parcel) for parcel in columns.parcels), strict=True)
    for column, pieces in zip(scores.T, by_class, strict=True):
        np.concatenate(pieces, out=column)
    low, high = scores.min(axis=1), scores.max(axis=1)

    def problem(row: int) -> str:
        number = int(np.argmin(np.isfinite(scores[row])))
        return (
            f"the score of {quoted(settings.classes[number])} is {_not_finite(scores[row, number])}"
        )

    columns.reject(~(np.isfinite(low) & np.isfinite(high)), problem)
    # This is argmax, which itself would first copy the scores into another order.
    from_last = (scores == high[:, None]) * np.arange(scores.shape[1], 0, -1, dtype=np.int16)
    decided = scores.shape[1] - from_last.max(axis=1)
    rows = Table(columns.size, class_scores=scores, decided=decided)
    if not settings.HasField("cost_matrix"):
        return rows
    probabilities = (low >= 0) & (high <= 1)
    cheapest = np.full(columns.size, NO_CLASS, np.int16)
    expected = scores[probabilities] @ cost_table(settings.cost_matrix, settings.classes)
    cheapest[probabilities] = expected.argmin(axis=1)
    return rows.replace(cheapest=cheapest)


def _not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else "infinite"


def _non_negative(columns: Columns, name: str, filler: float) -> Array | None:
    values = columns.numbers(f"{name}s", filler)
    if values is not None:

        def problem(row: int) -> str:
            value = values[row]
            fault = "NaN" if math.isnan(value) else "negative" if value < 0 else "above 1e15"
            return f"the {name} is {fault}"

        columns.reject(~((values >= 0) & (values <= limits.WEIGHT)), problem)
    return values


def _classes(
    context: Context, columns: Columns, name: str, find: Callable[[str], int | None]
) -> Array | None:
    def number(text: str) -> int:
        if (found := find(text) if text.strip() else NO_CLASS) is None:
            return _UNKNOWN
        context.monitor.state.classes_used |= found >= 0
        return found

    def problem(row: int) -> str:
        text, settings = columns.text_at(name, row), context.monitor.settings
        if not settings.classes:
            return name_problem("the class", text) or _TOO_MANY_NAMES
        return name_problem("the class", text) or unknown_class(text, settings)

    numbers = columns.converted(name, number, np.int16)
    if numbers is not None:
        columns.reject(numbers == _UNKNOWN, problem)
    return numbers


def _label_events(context: Context, columns: Columns) -> Table:
    settings, state = context.monitor.settings, context.monitor.state
    find, all_named = class_finder(settings), bool(settings.classes) and all(settings.classes)

    def find_early(name: str) -> int | None:
        if (all_named and find(name) is None) or name_problem("", name):
            return None
        return early_label(state, name)

    actual = _classes(context, columns, "labels", find if state.predictions else find_early)
    events = Table(columns.size, actual=np.int16(NO_CLASS) if actual is None else actual)
    retract = columns.each_batch([parcel.retract for parcel in columns.parcels])
    events = events.replace(effective=retract | (events["actual"] != NO_CLASS))
    _, events = split_by_id(columns, events, context.monitor.id, required=True)
    return events.take(events.full("effective") != 0).replace(effective=None, late=True)
