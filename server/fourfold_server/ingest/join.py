"""Predictions and labels meet in the record of their id, whichever comes first.

Whatever a commit does to a record, the counts change the same way: the row as it was is taken
back, and the row as it is now is counted.
"""

from functools import cache

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import class_finder, unknown_class
from fourfold_server.ingest.context import Context
from fourfold_server.store import ids
from fourfold_server.store.monitors import State
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.decisions import NO_CLASS
from fourfold_server.tally.rows import count_rows
from fourfold_server.tally.table import Array, Table, first_rows

_CHUNK_BYTES = 16 << 20
_FIRST_EARLY = -2  # Labels sent before any prediction are kept by name, and count down from here.


@cache
def _blank(classes: int) -> Array:
    """The record of an id about which nothing is known; `classes` is 0 for a binary monitor.

    A record is stored as its XOR with this, less the zeros at the end, so that unused fields take
    no room. The layout is part of the store's format.
    """
    fields = [
        ("received", "<u4", 0),
        ("actual", "<i2", NO_CLASS),
        ("decided", "<i2", NO_CLASS),
        ("time", "<u4", 0),
        ("segment", "<i2", 0),
        ("decided_by", "<i2", 0),
    ]
    measures = [("weight", "<f8", 1.0), ("amount", "<f8", 0.0)]
    if classes:
        rest = [
            ("cheapest", "<i2", NO_CLASS),
            *measures,
            ("class_scores", f"({classes},)<f8", np.nan),
        ]
    else:
        rest = [("score", "<f8", np.nan), *measures, ("group", "<i8", 0)]
    layout = [*fields, *rest]
    return np.array([tuple(value for *_, value in layout)], [field[:2] for field in layout])


def _decoded(stored: ids.Records, blank: Array) -> Array:
    return (stored.padded(blank.itemsize) ^ blank.view(np.uint8)).view(blank.dtype).ravel()


def _encoded(records: Array, blank: Array) -> ids.Records:
    data = records.view(np.uint8).reshape(-1, blank.itemsize) ^ blank.view(np.uint8)
    lengths = blank.itemsize - (data[:, ::-1] != 0).argmax(axis=1)
    return ids.Records(lengths, data[np.arange(blank.itemsize) < lengths[:, None]])


def held(stored: ids.Records) -> tuple[Array, Array, Array]:
    """For each record: when it was received, and whether it has a prediction and a label."""
    records = _decoded(stored, _blank(0))
    return records["received"], records["decided"] != NO_CLASS, records["actual"] != NO_CLASS


def early_label(state: State, name: str) -> int | None:
    """A stand-in for a class's number, while the monitor's classes are still open."""
    if name not in state.early_labels:
        if len(state.early_labels) >= 2 * limits.CLASSES:
            return None
        state.early_labels[name] = len(state.early_labels)
    return _FIRST_EARLY - state.early_labels[name]


def join(context: Context, predictions: Table, labels: Table) -> Array:
    """Update the records and the counts. Returns each duplicate's `turn`."""
    settings = context.monitor.settings
    blank = _blank(len(settings.classes) if settings.kind == pb.KIND_MULTICLASS else 0)
    keys, owners = np.unique(
        np.concatenate([table["hash"] for table in (predictions, labels) if table]),
        return_inverse=True,
    )
    first_prediction = first_rows(owners[: len(predictions)], len(keys))
    last_label = np.full(len(keys), -1)
    in_turn = np.argsort(labels.full("turn"), kind="stable")
    last_label[owners[len(predictions) :][in_turn]] = in_turn

    duplicate = np.ones(len(predictions), bool)
    step = _CHUNK_BYTES // blank.itemsize
    for start in range(0, len(keys), step):
        chunk = slice(start, start + step)
        old = _decoded(ids.get(context.transaction, keys[chunk]), blank)
        new = old.copy()
        fresh = (first_prediction[chunk] >= 0) & (old["decided"] == NO_CLASS)
        arrived = predictions.take(first_prediction[chunk][fresh])
        duplicate[first_prediction[chunk][fresh]] = False
        for name in arrived.columns.keys() & set(blank.dtype.names or ()) - {"actual"}:
            new[name][fresh] = arrived[name]
        context.note_new(arrived)
        relabelled = last_label[chunk] >= 0
        new["actual"][relabelled] = labels.full("actual")[last_label[chunk][relabelled]]
        _name_early_labels(context, new)
        late = ~relabelled
        late[relabelled] = labels.full("late")[last_label[chunk][relabelled]]
        _note_lags(context, old, new, late)
        changed = fresh | (new["actual"] != old["actual"])
        context.add(_commit(context, keys[chunk][changed], old[changed], new[changed], blank))
    return predictions.full("turn")[duplicate]


def _name_early_labels(context: Context, records: Array) -> None:
    early = np.flatnonzero((records["actual"] <= _FIRST_EARLY) & (records["decided"] != NO_CLASS))
    if not len(early):
        return
    settings, state = context.monitor.settings, context.monitor.state
    found = map(class_finder(settings), state.early_labels)
    numbers = np.array([NO_CLASS if number is None else number for number in found])
    names = _FIRST_EARLY - records["actual"][early]
    records["actual"][early] = numbers[names]
    unknown = names[numbers[names] == NO_CLASS]
    state.classes_used |= len(unknown) < len(early)
    state.accepted -= len(unknown)
    state.reject(
        len(unknown), [unknown_class(list(state.early_labels)[n], settings) for n in unknown[:1]]
    )


def _note_lags(context: Context, old: Array, new: Array, late: Array) -> None:
    def matched(records: Array) -> Array:
        return (records["decided"] != NO_CLASS) & (records["actual"] != NO_CLASS)  # type: ignore[no-any-return]

    met = late & matched(new) & ~matched(old)
    labelled_at = np.where(old["actual"][met] == NO_CLASS, context.now, old["received"][met])
    context.note_lags(labelled_at - new["time"][met])


def _commit(context: Context, keys: Array, old: Array, new: Array, blank: Array) -> Counts:
    was_predicted, predicted = old["decided"] != NO_CLASS, new["decided"] != NO_CLASS
    arrivals = (old["received"] == 0) | (predicted & ~was_predicted)
    new["received"][arrivals] = context.time.latest
    ids.put(context.transaction, keys, _encoded(new, blank), not old["received"].any())
    ids.note_arrivals(context.transaction, context.monitor.id, keys[arrivals], context.time.latest)
    context.note_held(was_predicted, old["actual"] != NO_CLASS, -1)
    context.note_held(predicted, new["actual"] != NO_CLASS, 1)

    records = np.concatenate([old[was_predicted], new[predicted]])
    if not len(records):
        return Counts()
    columns = {name: np.ascontiguousarray(records[name]) for name in blank.dtype.names or ()}
    for name in columns.keys() & {"weight", "amount", "group", "cheapest"}:
        if (columns[name] == blank[name]).all():
            del columns[name]
    score = records["score"] if "score" in columns else records["class_scores"][:, 0]
    columns["unscored"] = np.isnan(score)
    signs = np.repeat(np.array([-1, 1], np.int8), [was_predicted.sum(), predicted.sum()])
    rows = Table(len(records), rows=signs, bucket=context.bucket(records["time"]), **columns)
    return count_rows(rows, context.monitor.settings.max_bins)
