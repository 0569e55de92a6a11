"""A ranking monitor's settings, counts and headline."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics.evaluation import Evaluation, metric_values
from fourfold_server.metrics.metric import UNIT, Metric
from fourfold_server.metrics.sample import Sample
from fourfold_server.names import check_name, check_range, quoted
from fourfold_server.rows.batch import Batch, check_label_fields
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.records import Records
from fourfold_server.state import State, StoredMonitor
from fourfold_server.tally.arrays import Array, spans
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import EMPTY, Table, concatenate
from fourfold_server.tasks.ranking import format_1
from fourfold_server.tasks.ranking.columns import (
    EVERY_ITEM,
    LIST_COLUMNS,
    highest_grade,
    read_judgements,
    read_lists,
)
from fourfold_server.tasks.ranking.metrics import (
    SECTIONS,
    list_sums,
    metrics_at,
    relevance_by_position,
)
from fourfold_server.tasks.ranking.records import LISTS_AT_A_TIME, ListRecords
from fourfold_server.tasks.ranking.statistics import sum_of_entries
from fourfold_server.tasks.task import IdRecords, Predictions, Task, owned_by, put_value

_FIXED = ("cutoffs", "exponential_gain", "min_relevance")
_LEADING_DEPTH = 10  # About a page of results.


class Ranking(Task):
    name = "ranking"
    row_name, prediction_name, label_name = "lists", "order of items", "grade"
    contents = ("lists", "judgements")
    own_settings = frozenset({"ranking"})
    columns = LIST_COLUMNS
    ids_at_a_time = LISTS_AT_A_TIME
    sections = SECTIONS
    usual_metrics = "ndcg map mrr head_precision tail_precision has_relevant coverage"
    panels = "cutoffs positions trend segments status all"
    _respelt_items: Mapping[str, str] = {}  # Of the batches that this instance has read.

    def complete_own(self) -> None:
        ranking = self.settings.ranking
        ranking.cutoffs[:] = sorted(set(ranking.cutoffs)) or [1, 3, 5, 10, 20]
        check_range("the number of cutoffs", len(ranking.cutoffs), 1, limits.CUTOFFS)
        for cutoff in ranking.cutoffs:
            check_range("a cutoff", cutoff, 1, limits.LIST_ITEMS)
        check_range("the number of gains", len(ranking.gains), 0, limits.EVENTS)
        for event, gain in ranking.gains.items():
            check_name("the event name", event)
            check_range(f"the gain of {quoted(event)}", gain, 0, highest_grade(ranking))
        if ranking.HasField("min_relevance") and not 0 < ranking.min_relevance <= limits.GRADE:
            raise Invalid("min_relevance must be above zero")

    def pass_on(self, new: pb.Monitor) -> None:
        old = self.settings.ranking
        new.ranking.cutoffs[:] = new.ranking.cutoffs[:] or old.cutoffs[:]
        new.ranking.exponential_gain |= old.exponential_gain
        if old.HasField("min_relevance") and not new.ranking.HasField("min_relevance"):
            new.ranking.min_relevance = old.min_relevance

    def fixed_settings(self, new: pb.Monitor, state: State) -> dict[str, tuple[object, object]]:
        old = self.settings.ranking
        return {f"ranking.{n}": (getattr(old, n), getattr(new.ranking, n)) for n in _FIXED}

    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        if monitor.state.early_labels and monitor.state.ids.unmatched_labels:
            name = quoted(self.settings.name)
            raise Conflict(f"{name} holds class labels, and takes no {batch.content}")
        if batch.content == "judgements":
            check_label_fields(batch, {"ids", "items"}, "relevance, events")
        elif "lengths" not in batch.numbers:
            raise Invalid("lists need lengths")
        elif batch.items and "items" not in batch.texts and "ids" in batch.numbers:
            raise Invalid("lists that have ids need items, for judgements to refer to")

    def read_predictions(self, monitor: StoredMonitor, batches: Batches) -> Predictions:
        self._note_spellings(monitor, batches)
        return read_lists(self.settings.ranking, batches)

    def read_labels(self, monitor: StoredMonitor, batches: Batches) -> Table:
        self._note_spellings(monitor, batches)
        return read_judgements(self.settings.ranking, batches)

    def _note_spellings(self, monitor: StoredMonitor, batches: Batches) -> None:
        """Format 1 hashed items as they were spelt, so records are respelt as they are read."""
        for batch in batches.batches if monitor.state.holds_spelt_ids else ():
            self._respelt_items = {**self._respelt_items, **batch.respelt_items}

    def inline_labels(self, predictions: Predictions) -> Table:
        lists, (served, grades) = predictions.rows, predictions.details or (EMPTY, EMPTY)
        if not lists or not grades:
            return EMPTY
        place = np.full(max(lists["row"].max(), grades["row"].max()) + 1, -1)
        place[lists["row"]] = np.arange(len(lists))
        grades = grades.take(place[grades["row"]] >= 0)
        if "is_alone" in lists:
            spelt_out = (grades["item"] == EVERY_ITEM) & ~lists["is_alone"][place[grades["row"]]]
            own = lists.take(place[grades.full("row")[spelt_out]])
            counts = own.full("served")
            zeros = grades.take(np.flatnonzero(spelt_out).repeat(counts))
            zeros = zeros.replace(item=served["item"][spans(own.full("start"), counts)])
            grades = concatenate([grades.take(~spelt_out), zeros])
        of_list = lists.take(place[grades["row"]])
        return grades.replace(row=None, owner=of_list["owner"], place=of_list.columns.get("place"))

    def records(self, monitor: StoredMonitor, stored: Records) -> IdRecords:
        return ListRecords.decoded(monitor, stored).respelt(self._respelt_items)

    def records_of(self, monitor: StoredMonitor, predictions: Predictions) -> IdRecords:
        return ListRecords.of_rows(monitor, predictions)

    def upgraded(self, lengths: Array, data: Array) -> Records:
        return format_1.upgraded(lengths, data)

    def count(self, monitor: StoredMonitor, predictions: Predictions) -> Iterator[Counts]:
        """Lists without ids go through the same steps, as records that are never stored."""
        lists = predictions.rows.replace(owner=np.arange(len(predictions.rows)))
        grades = self.inline_labels(predictions._replace(rows=lists)).replace(label_time=0)
        for part in range(parts := -(-len(lists) // LISTS_AT_A_TIME)):
            some = ListRecords.of_rows(
                monitor, predictions._replace(rows=owned_by(lists, part, parts))
            )
            everyone = some.predicted
            judged = some.labelled_by(owned_by(grades, part, parts), everyone).records
            yield judged.change_from(some, ~everyone, everyone)

    def count_pairs(self, entries: Table) -> Counts:
        return Counts(lists=sum_of_entries(entries, self.settings.ranking.cutoffs))

    @property
    def metrics(self) -> Sequence[Metric]:
        return metrics_at(tuple(self.settings.ranking.cutoffs))

    def lead_metrics(self, evaluation: Evaluation) -> list[str]:
        depth = min(self.settings.ranking.cutoffs, key=lambda cutoff: abs(cutoff - _LEADING_DEPTH))
        return [f"ndcg@{depth}", "mrr", "map", f"recall@{depth}"]

    def put_details(self, out: pb.Slice, sample: Sample) -> None:
        """How often the item at each position is relevant."""
        lists = list_sums(sample)
        rates = metric_values(relevance_by_position(lists), UNIT)
        for rank, (served, rate) in enumerate(zip(lists.served.tolist(), rates, strict=False), 1):
            put_value(out.positions.add(rank=rank, served=served).relevance_rate, rate)
