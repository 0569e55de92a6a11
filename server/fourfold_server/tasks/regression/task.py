"""A regression monitor's settings, rows and headline."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from google.protobuf.message import Message

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.errors import Conflict, Invalid
from fourfold_server.metrics import findings
from fourfold_server.metrics.estimate import dot
from fourfold_server.metrics.evaluation import Evaluation
from fourfold_server.metrics.sample import Sample
from fourfold_server.names import quoted
from fourfold_server.rows.batch import Batch, check_label_fields
from fourfold_server.rows.batches import Batches
from fourfold_server.state import State, StoredMonitor
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.arrays import Floats
from fourfold_server.tally.counts import Counts, total
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier.columns import not_finite
from fourfold_server.tasks.classifier.task import complete_bins
from fourfold_server.tasks.records import cells_and_sums
from fourfold_server.tasks.regression.chart import prediction_bands
from fourfold_server.tasks.regression.counts import HISTOGRAMS, counts_of
from fourfold_server.tasks.regression.metrics import SECTIONS
from fourfold_server.tasks.regression.records import COLUMNS, NumberRecords
from fourfold_server.tasks.task import UNIT_COSTS, Predictions
from fourfold_server.tasks.truths import TruthTask


class Regression(TruthTask):
    name = "regression"
    prediction_name, label_name, label_column = "predicted value", "number", "label_values"
    record_class = NumberRecords
    own_settings = frozenset({"max_bins", "costs", "unobserved"})
    own_options = frozenset({"costs"})
    cost_names = UNIT_COSTS
    columns = COLUMNS
    scored_classes = HISTOGRAMS
    sections = SECTIONS
    usual_metrics = "mape absolute_error_p50 absolute_error_p90 absolute_error_p99 psi"
    panels = "predicted_against_actual trend segments status all"
    checks = (findings.low_coverage,)

    def complete_own(self) -> None:
        if self.settings.unobserved not in (pb.UNOBSERVED_UNSPECIFIED, pb.UNOBSERVED_NONE):
            raise Invalid(
                "a regression monitor makes no decision that could hide an outcome, so"
                " `unobserved` can only be none"
            )
        complete_bins(self.settings, len(HISTOGRAMS))

    def pass_on(self, new: pb.Monitor) -> None:
        new.max_bins = new.max_bins or self.settings.max_bins

    def fixed_settings(self, new: pb.Monitor, state: State) -> dict[str, tuple[object, object]]:
        return {"max_bins": (self.settings.max_bins, new.max_bins)}

    def check_batch(self, monitor: StoredMonitor, batch: Batch) -> None:
        if batch.content == "labels":
            check_label_fields(batch, {"ids"}, "labels")
            return
        given = {*batch.numbers, *batch.texts, *["class_scores"] * bool(batch.scored_classes)}
        unwanted = sorted(given & {"class_scores", "predicted", "groups", "amounts"})
        if unwanted or "scores" not in given:
            raise Conflict(
                f"{quoted(self.settings.name)} is a regression monitor, so it takes each predicted"
                f" value in `scores`{''.join(f', and no `{name}`' for name in unwanted)}"
            )

    def read_predictions(self, monitor: StoredMonitor, batches: Batches) -> Predictions:
        scores = batches.numbers("scores", np.nan)
        assert scores is not None
        if not _all_in_range(scores):
            bad = ~(np.abs(scores) <= limits.VALUE)
            batches.reject(bad, lambda row: f"the predicted value is {_fault(scores[row])}")
        rows = self.read_truths(monitor, batches)
        return Predictions(rows.replace(score=scores, decided=np.int16(0)))

    def read_truths(self, monitor: StoredMonitor, batches: Batches) -> Table:
        truth = batches.numbers("label_values", np.nan)
        if (spelled := batches.converted("labels", _number, float)) is not None:
            batches.reject(
                np.isinf(spelled),
                lambda row: (
                    f"the label {quoted(batches.text_at('labels', row))} is not a finite number"
                ),
                for_label=True,
            )
            truth = spelled if truth is None else np.where(np.isnan(truth), spelled, truth)
        values = np.full(batches.size, np.nan) if truth is None else truth
        if _all_in_range(values):
            return Table(batches.size, truth=values, actual=np.int16(0))
        batches.reject(
            np.abs(values) > limits.VALUE,
            lambda row: f"the label is {_fault(values[row])}",
            for_label=True,
        )
        return Table(batches.size, truth=values, actual=np.isnan(values) * np.int16(NO_CLASS))

    def count(self, monitor: StoredMonitor, predictions: Predictions) -> Iterator[Counts]:
        """Rows of id records have signs, and where the column `rows` is -1, are taken back."""
        rows = predictions.rows
        base, for_ids = cells_and_sums(self, monitor, rows), rows["rows"].ndim > 0
        yield total([*counts_of(rows, base, self.settings.max_bins, for_ids)])

    def count_pairs(self, entries: Table) -> Counts:
        base = Table(len(entries), **{name: entries[name] for name in entries.measures})
        rows = entries.replace(score=entries["values"][:, 0], truth=entries["values"][:, 1])
        return total([*counts_of(rows, base, self.settings.max_bins, for_ids=False)])

    def class_against_rest(self, class_name: str, what: str) -> int | None:
        if what == "curves" and not class_name:
            return None
        return super().class_against_rest(class_name, "classes" if class_name else what)

    def own_curves(
        self, sample: Sample, points: int
    ) -> Mapping[str, Callable[[], Sequence[Message]]]:
        return {"predicted_against_actual": lambda: prediction_bands(sample, points)}

    def lead_metrics(self, evaluation: Evaluation) -> list[str]:
        costs = ["expected_cost"] if evaluation.sample.options.unit_costs else []
        return [*costs, "mae", "rmse", "bias", "r2"]


def _number(text: str) -> float:
    """NaN for no label, and infinity for a text that is no number."""
    try:
        return float(text.strip() or "nan") if "_" not in text else math.inf
    except ValueError:
        return math.inf


def _all_in_range(values: Floats) -> bool:
    """In one pass. It may also be false where many values are close to the limit."""
    return bool(dot(values, values) < limits.VALUE**2)


def _fault(value: float) -> str:
    return f"beyond ±{limits.VALUE:g}" if math.isfinite(value) else not_finite(value)
