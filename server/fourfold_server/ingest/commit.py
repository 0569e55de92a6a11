"""One monitor's share of a group commit: which batches count, and what they change."""

from collections import Counter
from collections.abc import Sequence

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import RequestError
from fourfold_server.ingest.columns import Receipt
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.declaring import adopted
from fourfold_server.ingest.lists import count_lists
from fourfold_server.ingest.predictions import check_predictions, count_predictions
from fourfold_server.store import counts, monitors, producers
from fourfold_server.store.database import Transaction
from fourfold_server.store.monitors import State, StoredMonitor

_PREDICTED = ("predictions", "lists")


def commit(
    transaction: Transaction, name: str, receipts: Sequence[Receipt], now: float
) -> StoredMonitor:
    """Count a monitor's batches, in order, and fill in their receipts."""
    monitor = monitors.lock(transaction, name)
    monitor.state.clock = max(monitor.state.clock, now)
    context = Context(transaction, monitor, now)
    admitted = _admit(context, receipts)
    if not admitted and not monitor.version:
        return monitor

    def of_sort(sort: str) -> list[Receipt]:
        return [receipt for receipt in admitted if receipt.parcel.sort == sort]

    if monitor.settings.kind == pb.KIND_RANKING:
        added, repeats = count_lists(context, of_sort("lists"), of_sort("judgements"))
    else:
        added, repeats = count_predictions(context, of_sort("predictions"), of_sort("labels"))
    duplicates = Counter(repeats.tolist())
    for receipt in receipts:
        receipt.duplicates = duplicates[receipt.turn]
        if not receipt.resent:
            _note(monitor.state, receipt, now)
    counts.append(transaction, monitor, added, now)
    monitors.save(transaction, monitor)
    return monitor


def _admit(context: Context, receipts: Sequence[Receipt]) -> list[Receipt]:
    """Refuse the batches that are malformed or do not fit, and mark those that are resent."""
    transaction, monitor, state = context.transaction, context.monitor, context.monitor.state
    known: dict[str, producers.Producer] = {}
    admitted: list[Receipt] = []
    has_predictions = state.predictions > 0
    if state.rejected and not (state.accepted or state.dropped):
        # Nothing can be counted twice, so an upload that failed whole may be mended and repeated.
        producers.forget(transaction, monitor.id, seen_before=2**62)
    for receipt in receipts:
        parcel = receipt.parcel
        try:
            if parcel.malformed:
                raise parcel.malformed
            if not monitor.version and not admitted:
                monitors.check_room(transaction)
            # A monitor that has only ever rejected rows is not bound by what they implied.
            unbound = not (state.declared or state.accepted or admitted)
            basis = StoredMonitor(pb.Monitor(name=parcel.monitor)) if unbound else monitor
            settings = adopted(basis, parcel, has_predictions)
            if parcel.sort == "predictions":
                check_predictions(settings, parcel)
            if name := parcel.producer:
                if name not in known:
                    known[name] = producers.load(transaction, monitor.id, name)
                receipt.resent = known[name].has(parcel.sequence, parcel.digest)
                if not receipt.resent:
                    known[name].add(parcel.sequence, parcel.digest)
        except RequestError as error:
            if error.code == "UNAVAILABLE":
                raise
            receipt.refusal = error
            continue
        monitor.change(settings)
        has_predictions |= parcel.sort in _PREDICTED
        admitted.append(receipt)
    if admitted:
        producers.save(transaction, monitor.id, known, context.now)
    return admitted


def _note(state: State, receipt: Receipt, now: float) -> None:
    parcel = receipt.parcel
    if receipt.refusal:
        state.reject(parcel.rows, [str(receipt.refusal)])
        return
    if receipt.rejected:
        state.reject(receipt.rejected, [error.reason for error in receipt.errors[:1]])
    state.dropped += parcel.dropped
    state.duplicates += receipt.duplicates
    if accepted := parcel.rows - receipt.rejected:
        state.accepted += accepted
        if parcel.sort in _PREDICTED:
            state.last_prediction = now
        if (
            parcel.sort not in _PREDICTED
            or "labels" in parcel.texts
            or "relevance" in parcel.numbers
        ):
            state.last_label = now
