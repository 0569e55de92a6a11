"""What a monitor holds for one id, or why it holds nothing."""

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.clock import written
from fourfold_server.errors import Invalid
from fourfold_server.state import State
from fourfold_server.store import monitors, segments
from fourfold_server.store.database import Database
from fourfold_server.store.ids import held
from fourfold_server.store.ids.spelling import keys_of
from fourfold_server.store_format import LABEL_TIE_BITS, NOT_SERVED
from fourfold_server.tasks.registry import task_of
from fourfold_server.tasks.task import IdRecords


def lookup(database: Database, request: pb.LookupRequest) -> pb.LookupResponse:
    if not request.id:
        raise Invalid("the id is empty")
    response = pb.LookupResponse()
    with database.read() as transaction:
        monitor = monitors.load(transaction, request.monitor)
        keys = keys_of(transaction, monitor, [request.id])
        records, owner = held.read(transaction, monitor, keys, locked=False).swept(monitor)
        records = records.as_counted(owner)
        for place in np.flatnonzero(records.predicted).tolist():
            pairs = segments.combination(transaction, monitor.id, int(records.segment[place]))
            prediction = response.predictions.add(
                segments={key: value for key, value in pairs if key},
                overflowed=segments.OVERFLOW_MARK in pairs,
                served=not records.role[place] & NOT_SERVED,
            )
            prediction.time.FromSeconds(int(records.time[place]))
            records.put_prediction(prediction, place)
    if len(owner):
        response.received.FromSeconds(received := int(records.received[0]))
        response.expires.FromSeconds(received + monitor.settings.id_retention.seconds)
        _put_label(response, records)
    if not response.predictions:
        noun = task_of(monitor.settings).row_name
        response.absent = _why_absent(monitor.state, records, noun)
    return response


def _put_label(response: pb.LookupResponse, records: IdRecords) -> None:
    if records.labelled[0]:
        records.put_label(response.label, 0)
        if microseconds := int(records.label_time[0]) >> LABEL_TIE_BITS:
            response.label.time.FromMicroseconds(microseconds)


def _why_absent(state: State, records: IdRecords, noun: str) -> str:
    """An id leaves no trace when it expires or is erased, so this names all that can be so."""
    if len(records.received):
        if not (records.labelled[0] or records.label_time[0]):
            return f"its {noun} were removed, and it has no label"
        what = "a label" if records.labelled[0] else "the retraction of a label"
        removed = ", or they were removed" if state.removals_made else ""
        return f"only {what} is held: no {noun} have come for it{removed}"
    causes = ["it was never sent with this spelling, or its row was rejected"]
    if until := state.ids.expired_until:
        causes.append(f"it came by {written(until)} and has outlived `id_retention`")
    if state.last_erasure:
        causes.append("it was removed by id")
    return f"nothing is held: {'; or '.join(causes)}"
