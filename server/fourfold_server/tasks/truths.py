"""The base of the tasks whose label is no single class, but a number or a set."""

from abc import abstractmethod
from typing import ClassVar

from fourfold_server.rows.batches import Batches
from fourfold_server.rows.records import Records
from fourfold_server.state import StoredMonitor
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.table import Table
from fourfold_server.tasks.records import TruthRecords, records_at_a_time
from fourfold_server.tasks.task import IdRecords, Predictions, Task


class TruthTask(Task):
    contents = ("predictions", "labels")
    record_class: ClassVar[type[TruthRecords]]

    @abstractmethod
    def read_truths(self, monitor: StoredMonitor, batches: Batches) -> Table:
        """Each row's `truth`, and its `actual`: 0, or `NO_CLASS` for none. Rejects bad rows."""

    def read_labels(self, monitor: StoredMonitor, batches: Batches) -> Table:
        labels = self.read_truths(monitor, batches)
        retract = batches.each_batch([batch.retract for batch in batches.batches])
        return labels.replace(effective=retract | (labels["actual"] != NO_CLASS))

    def inline_labels(self, predictions: Predictions) -> Table:
        rows = predictions.rows
        labels = Table(len(rows), **{n: rows[n] for n in ("owner", "place", "actual", "truth")})
        return labels.take(rows.full("actual") != NO_CLASS)

    @property
    def ids_at_a_time(self) -> int:  # type: ignore[override]
        return records_at_a_time(self.columns)

    def records(self, monitor: StoredMonitor, stored: Records) -> IdRecords:
        return self.record_class.decoded(self, monitor, stored)

    def records_of(self, monitor: StoredMonitor, predictions: Predictions) -> IdRecords:
        return self.record_class.of_rows(self, monitor, predictions.rows)
