"""What the rest of the server needs from a kind of monitor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from google.protobuf.message import Message

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.classes import class_finder
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics.evaluation import Evaluation, MetricValue
from fourfold_server.metrics.findings import Finding, FindingCheck
from fourfold_server.metrics.metric import Metric
from fourfold_server.metrics.sample import Sample
from fourfold_server.names import listed, quoted
from fourfold_server.rows.batch import Batch
from fourfold_server.rows.batches import Batches
from fourfold_server.rows.records import Records
from fourfold_server.rows.schema import Column
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import MARKED_SHADOW, NOT_SERVED, OVERRULED
from fourfold_server.tally.arrays import Array, starts_of_runs
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import EMPTY, Table
from fourfold_server.tasks.settings import COMMON_SETTINGS, check_classes, complete_common

UNIT_COSTS = frozenset({"over", "under"})


class Predictions(NamedTuple):
    """Rows with a task's columns, and any tables that only the task reads, such as their items."""

    rows: Table
    details: tuple[Table, ...] = ()


class Labelling(NamedTuple):
    """What some labels made of some records."""

    records: IdRecords
    touched: Array  # Which must be stored again, if only for a label's time.
    relabelled: Array  # Which must be counted again.
    changing: Array  # For each label, whether it changed or took back one that was there.


class IdRecords(ABC):
    """What is held for some ids. Each record may have one version's prediction, and a label."""

    # Of its prediction, but for the first. The join writes to `received` and `role`.
    received: Array  # When its id began its retention, or 0 if it has never been stored.
    time: Array
    segment: Array
    role: Array

    @property
    @abstractmethod
    def predicted(self) -> Array: ...

    @property
    @abstractmethod
    def labelled(self) -> Array: ...

    @property
    @abstractmethod
    def label_time(self) -> Array:
        """That of each record's latest label or retraction, or 0."""

    @abstractmethod
    def take(self, index: Array) -> Self:
        """Copies of the records at these positions."""

    @abstractmethod
    def plus(self, *others: Self) -> Self: ...

    @abstractmethod
    def fingerprints(self) -> Array:
        """A hash of each prediction. A repeat that has another is a conflict."""

    @abstractmethod
    def labelled_by(self, labels: Table, predicted: Array) -> Labelling:
        """Apply labels, in order of arrival, that have a `label_time` and the `owner` record.

        `predicted` says which of the records' ids have a prediction by now.
        """

    @abstractmethod
    def with_labels(self, source: Self, index: Array) -> Self:
        """Give each record the label of the one at `index` in `source`."""

    @abstractmethod
    def without_inline_labels(self) -> Self:
        """Take from each record the label that came with a prediction, and so has no time."""

    def mark_served(self, owner: Array) -> None:
        """Of each id's records, serve the first that its sender did not mark as a shadow."""
        unmarked = np.flatnonzero(self.role & MARKED_SHADOW == 0)
        self.role[:] |= NOT_SERVED
        self.role[unmarked[starts_of_runs(owner[unmarked])]] -= NOT_SERVED

    def as_counted(self, owner: Array) -> Self:
        """Stored records as the counts have them: an id's versions share its stakes and its label.

        The served record's weight and amount hold for all, or a version that was logged without
        amounts would seem to lose no money. Each is stored with its own, for when another goes.
        """
        if not self.role.any():
            return self
        new = self.take(places := np.arange(len(owner)))
        new.role[:] &= MARKED_SHADOW | NOT_SERVED

        def last_of_id(chosen: Array, otherwise: Array) -> Array:
            found = np.full(owner.max() + 1, -1)
            found[owner[chosen]] = places[chosen]  # The last assignment wins.
            return np.where(found[owner] < 0, otherwise, found[owner])

        new.take_stakes_from(last_of_id(new.role == 0, places))
        if (overruled := self.role & OVERRULED != 0).any():
            source = last_of_id(~overruled, last_of_id(self.labelled, places))
            return new.with_labels(*self._labels_of_ids(owner, source))
        return new

    def _labels_of_ids(self, owner: Array, source: Array) -> tuple[Self, Array]:
        """Records with the ids' labels, and each stored record's place among them.

        `source` is, for each, a record of its id that has not been overruled, if there is one.
        """
        return self, source

    @abstractmethod
    def keep_own_labels(self, own: Self, inline: Table) -> None:
        """In place of its id's inline label, give each record the one that came with it.

        That is its label in `own`, with those of `inline`. One that differs is marked `OVERRULED`.
        """

    def take_stakes_from(self, source: Array) -> Array:
        """Give each record the weight and amount of the one at `source`. Says which changed."""
        return np.zeros(len(source), bool)

    @abstractmethod
    def change_from(self, old: Self, taken_back: Array, counted: Array) -> Counts:
        """Counts that take some of the old records back, and count some of these."""

    def pair_entries(self) -> Table:
        """An entry of the part "pairs" for each record, but for its `id`.

        Its `stratum` must follow from the label alone, so that an id is sampled whole. If a task
        gives none, its versions are compared as independent samples.
        """
        return EMPTY

    @abstractmethod
    def encoded(self) -> Records: ...

    @abstractmethod
    def put_prediction(self, out: pb.HeldPrediction, place: int) -> None:
        """Add what a look-up shows of one record's prediction, beside its time and segment."""

    @abstractmethod
    def put_label(self, out: pb.HeldLabel, place: int) -> None:
        """Add what a look-up shows of one record's label, beside its time."""


class Task(ABC):
    """One kind of monitor, under one monitor's settings."""

    name: ClassVar[str]  # As in "a binary monitor".
    row_name: ClassVar[str] = "predictions"
    prediction_name: ClassVar[str]  # As in "already counted, with another score".
    # As in "each label is a class". Tasks that share it can read each other's waiting labels.
    label_name: ClassVar[str]
    # The column that its labels may come in beside `labels`, if any.
    label_column: ClassVar[str | None] = None
    # Which of `Batch.rows` hold its predictions, and its labels.
    contents: ClassVar[tuple[str, str]]
    # The fields of `Monitor` and of `GetReportRequest` that not every task has.
    own_settings: ClassVar[frozenset[str]] = frozenset()
    own_options: ClassVar[frozenset[str]] = frozenset()
    # The fields of `Costs` that it takes.
    cost_names: ClassVar[frozenset[str]] = (
        frozenset(pb.Costs.DESCRIPTOR.fields_by_name) - UNIT_COSTS
    )
    # Its metrics, under the headings of the reference page.
    sections: ClassVar[Mapping[str, Sequence[Metric]]]
    # Names with spaces between: metrics worth a line after the leading ones, and dashboard panels.
    usual_metrics: ClassVar[str]
    panels: ClassVar[str]
    positive_class: ClassVar[int | None] = None  # Whose metrics are also those of the whole.
    checks: ClassVar[Sequence[FindingCheck]] = ()  # Most serious first.

    columns: tuple[Column, ...]  # Of a prediction. Their order is part of the store's format.
    is_settled = True  # False while the settings still wait for the first predictions.
    scored_classes = range(0)  # Those that have a score histogram.
    ids_at_a_time = 1 << 20

    def __init__(self, settings: pb.Monitor) -> None:
        self.settings = settings

    # Settings

    def complete(self) -> None:
        """Fill in every default that can be known yet. Raises if the settings are bad."""
        check_classes(self.settings)
        for setting, _ in self.settings.ListFields():
            if setting.name not in COMMON_SETTINGS | self.own_settings:
                raise Invalid(f"a {self.name} monitor has no `{setting.name}`")
        self.complete_own()
        complete_common(self.settings, self.class_finder())

    def complete_own(self) -> None:  # noqa: B027
        """Fill in and check `own_settings`."""

    def is_bound(self, state: State) -> bool:
        """Whether the monitor holds anything that depends on its settings."""
        return state.predictions > 0

    def pass_on(self, new: pb.Monitor) -> None:  # noqa: B027
        """Copy the settings that counts depend on into new ones that leave them out."""

    def fixed_settings(self, new: pb.Monitor, state: State) -> dict[str, tuple[object, object]]:
        """Each setting that the counts depend on, by name: as it is, and as it would be."""
        return {}

    def class_finder(self) -> Callable[[str], int | None]:
        return class_finder(self.settings.classes)

    # Rows

    def adopt(self, monitor: StoredMonitor, batch: Batch) -> pb.Monitor:
        """The settings with what this batch teaches, or the same object if it teaches nothing."""
        return self.settings

    @abstractmethod
    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        """Raises unless the batch has the columns that it needs."""

    @abstractmethod
    def read_predictions(self, monitor: StoredMonitor, batches: Batches) -> Predictions:
        """The columns that have no `read` of their own. Rejects bad rows."""

    @abstractmethod
    def read_labels(self, monitor: StoredMonitor, batches: Batches) -> Table:
        """A row for each label, which is ignored unless it is `effective`. Rejects bad rows."""

    @abstractmethod
    def inline_labels(self, predictions: Predictions) -> Table:
        """The labels that came with predictions, with the `owner` and `place` of those.

        A prediction with an id `is_alone` if nothing else is held or has arrived for that id.
        """

    def classes_needed(self, rows: Table) -> Array:
        """For rows or labels that have been read: with fewer classes, each would be rejected."""
        return np.zeros((), np.int16)

    @abstractmethod
    def records(self, monitor: StoredMonitor, stored: Records) -> IdRecords: ...

    @abstractmethod
    def records_of(self, monitor: StoredMonitor, predictions: Predictions) -> IdRecords:
        """A record for each prediction, without the label that may have come with it."""

    def upgraded(self, lengths: Array, data: Array) -> Records:
        """Records of store format 1, which only the tasks of that time have."""
        raise NotImplementedError

    @abstractmethod
    def count(self, monitor: StoredMonitor, predictions: Predictions) -> Iterator[Counts]:
        """The counts of predictions that have no id, in parts that each fit in memory."""

    def count_pairs(self, entries: Table) -> Counts:
        """The counts of the predictions that some of its records' `pair_entries` stand for."""
        raise NotImplementedError

    def paired_scores(self, entries: Table, of_class: int | None) -> tuple[Array, Array]:
        """Of `pair_entries`: whether each is of the class, or is positive, and its score."""
        positive = self.positive_class or of_class
        return entries["actual"] == positive, entries["values"][:, of_class or 0]

    # Answers

    @property
    def metrics(self) -> Sequence[Metric]:
        return [metric for section in self.sections.values() for metric in section]

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(self.settings.classes)

    def class_number(self, name: str) -> int:
        names = self.class_names
        number = names.index(name) if name in names else self.class_finder()(name)
        if number is None:
            raise Invalid(f"unknown class {quoted(name)}; the classes are {listed(names)}")
        return number

    def class_against_rest(self, class_name: str, what: str) -> int | None:
        """The class that curves and thresholds are for, or None if there is only one score."""
        name = quoted(self.settings.name)
        raise Conflict(f"{name} is a {self.name} monitor, so it has no {what}; ask for a report")

    def class_monitors(self) -> list[pb.Monitor]:
        """If each class is decided on its own: for each, the binary monitor that it amounts to."""
        return []

    def own_curves(
        self, sample: Sample, points: int
    ) -> Mapping[str, Callable[[], Sequence[Message]]]:
        """Curves to give in place of those of scores, by their fields of `Curves`."""
        return {}

    def class_order_in(self, other: Task) -> list[int] | None:
        """For each class, its number in a monitor that takes this one for its reference.

        None if this cannot serve as that. The other may have gained classes that this lacks.
        """
        ours, theirs = self.class_names, other.class_names
        is_alike = type(other) is type(self) and set(ours) <= set(theirs)
        return [theirs.index(name) for name in ours] if is_alike else None

    @abstractmethod
    def lead_metrics(self, evaluation: Evaluation) -> list[str]:
        """The metrics to read first, the leading one first."""

    def status_findings(self, status: pb.MonitorStatus) -> Iterable[Finding]:
        """What the monitor's whole history says about how it is fed."""
        return ()

    def put_details(self, out: pb.Slice, sample: Sample) -> None:  # noqa: B027
        """Add what a slice shows beside its metrics."""


def owned_by(table: Table, part: int, parts: int) -> Table:
    """The rows of every so many records, from number `part`, with `owner` counted among those."""
    if parts == 1 or not table:
        return table
    owner, remainder = np.divmod(table["owner"], parts)
    return table.replace(owner=owner).take(remainder == part)


def put_value(out: pb.Value, measured: MetricValue) -> None:
    if measured.mature_only:
        out.mature_only = True
    if measured.value is None:
        out.undefined = measured.undefined
        return
    out.value = measured.value
    if measured.interval:
        out.ci_low, out.ci_high = measured.interval
    if measured.bounds:
        out.bound_low, out.bound_high = measured.bounds
