"""One monitor's share of a group commit: which batches count, and what they change."""

from collections.abc import Sequence

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import names_classes
from fourfold_server.clock import Time
from fourfold_server.errors import Conflict, Invalid, OverLimit, PositionMoved
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.counting import count_batches
from fourfold_server.ingest.declaring import adopted, change_settings
from fourfold_server.ingest.restoring import note_arrival
from fourfold_server.names import quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Receipt
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store import monitors, positions, producers
from fourfold_server.store.database import Transaction
from fourfold_server.store.ids.spelling import stored_hashes
from fourfold_server.tasks.undeclared import spellings_after

_PREDICTED = ("predictions", "lists")


def commit(
    transaction: Transaction, name: str, receipts: Sequence[Receipt], time: Time
) -> StoredMonitor:
    """Count a monitor's batches, in order, and fill in their receipts."""
    monitor = monitors.lock(transaction, name)
    monitor.state.advance_clock(time)
    context = Context(transaction, monitor, time)
    counter = _Counter(context)
    state = monitor.state
    if state.rejected and not (state.accepted or state.dropped):
        # Nothing can be counted twice, so an upload that failed whole may be mended and repeated.
        producers.forget(transaction, monitor.id, seen_before=2**62)
    for receipt in receipts:
        counter.add(receipt)
    counter.count_run()
    if counter.has_admitted or monitor.version:
        context.count_losses()
        producers.save(transaction, monitor.id, counter.producers, time.latest)
        positions.save(transaction, monitor.id, counter.positions)
        monitors.save(transaction, monitor)
    return monitor


class _Counter:
    """Counts batches in runs. A run ends wherever reading on could give another result than a
    commit for each batch would, or would pad many rows with columns that they lack.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._monitor = context, context.monitor
        self.has_admitted = False
        self.producers: dict[str, producers.Producer] = {}
        self.positions: dict[str, int] = {}  # Those that have been moved.
        self._run: list[Receipt] = []
        self._segment_keys: set[str] = set()
        self._scored_classes: set[str] | None = None

    def add(self, receipt: Receipt) -> None:
        """Refuse the batch if it is malformed or does not fit, and else put it in a run."""
        batch, state = receipt.batch, self._monitor.state
        # The first predictions settle the monitor's kind and classes, unless all are rejected.
        alone = batch.content in _PREDICTED and not state.predictions
        if alone or not self._has_like_columns(batch):
            self.count_run()
        try:
            self._admit(receipt)
        except (Conflict, Invalid, OverLimit, PositionMoved) as error:
            receipt.refusal = error
            if batch.spans:  # Its rows are not lost: they have been counted, or are still to come.
                return
            state.reject(batch.rows, [str(error)] if batch.rows else [])
            self._context.lose(self._context.now, batch.rows)
            return
        self.has_admitted = True
        self._run.append(receipt)
        self._segment_keys.update(batch.segments)
        if batch.content == "predictions":
            self._scored_classes = set(batch.scored_classes)
        if alone:
            self.count_run()

    def _has_like_columns(self, batch: Batch) -> bool:
        like_scores = self._scored_classes in (None, set(batch.scored_classes))
        if batch.content == "predictions" and not like_scores:
            return False
        return len(self._segment_keys.union(batch.segments)) <= limits.SEGMENT_KEYS

    def _admit(self, receipt: Receipt) -> None:
        transaction, monitor, batch = self._context.transaction, self._monitor, receipt.batch
        state = monitor.state
        if batch.malformed:
            raise batch.malformed
        moved = self._positions_after(batch)
        if not (monitor.version or self.has_admitted):
            monitors.check_room(transaction)
        # A monitor that has only ever rejected rows is not bound by what they implied.
        unbound = not (state.declared or state.accepted or self._run)
        basis = StoredMonitor(pb.Monitor(name=batch.monitor)) if unbound else monitor
        settings = adopted(basis, batch)
        if self._run and settings is not monitor.settings and settings != monitor.settings:
            # Earlier batches count under the settings that they found, and may rule these out.
            self.count_run()
            self._admit(receipt)
            return
        if name := batch.producer:
            producer = self.producers.get(name) or producers.load(transaction, monitor.id, name)
            note_arrival(self._context, producer, receipt, len(settings.classes))
            self.producers[name] = producer
        self.positions |= moved
        state.spellings = spellings_after(basis, settings, batch)
        change_settings(monitor, settings)
        state.classes_named = basis.state.classes_named or names_classes(batch.declaration)

    def _positions_after(self, batch: Batch) -> dict[str, int]:
        """Raises unless every span starts at its source's position."""
        transaction, monitor = self._context.transaction, self._monitor.id
        for source, (start, _) in batch.spans.items():
            held = self.positions.get(source) or positions.load(transaction, monitor, source)
            if held != start:
                raise PositionMoved(
                    f"{quoted(source)} is at {held}, not {start}; read on from there"
                )
        return {source: end for source, (_, end) in batch.spans.items()}

    def count_run(self) -> None:
        context, run = self._context, self._run
        if not run:
            return
        self._run, self._segment_keys, self._scored_classes = [], set(), None
        for batch in (receipt.batch for receipt in run if self._monitor.state.holds_spelt_ids):
            if batch.spelt_ids is not None:
                spellings = batch.numbers["ids"], batch.spelt_ids
                batch.numbers["ids"] = stored_hashes(context.transaction, self._monitor, *spellings)
        count_batches(context, run)
        for receipt in run:
            if not receipt.resent:
                _note(self._monitor.state, receipt, context.now)
                if receipt.batch.dropped:
                    context.lose(context.now, receipt.batch.dropped)
            elif receipt.restored:
                state = self._monitor.state
                state.accepted += receipt.restored - receipt.duplicates - receipt.conflicts


def _note(state: State, receipt: Receipt, now: float) -> None:
    batch = receipt.batch
    if receipt.rejected:
        state.reject(receipt.rejected, [error.reason for error in receipt.errors[:1]])
    state.dropped += batch.dropped
    state.duplicates += receipt.duplicates
    state.conflicts += receipt.conflicts
    if accepted := batch.rows - receipt.rejected:
        state.accepted += accepted
        if batch.content in _PREDICTED:
            state.last_prediction = now
        if (
            batch.content not in _PREDICTED
            or "labels" in batch.texts
            or {"relevance", "label_values", "label_counts"} & batch.numbers.keys()
        ):
            state.last_label = now
