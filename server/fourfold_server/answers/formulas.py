"""From the names that callers write, such as "recall[fraud]" or a composite's, to metrics."""

import difflib
from collections.abc import Iterable

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import Invalid
from fourfold_server.metrics.evaluation import Evaluation, Formula, MetricValue, Term
from fourfold_server.metrics.metric import Metric
from fourfold_server.names import quoted
from fourfold_server.tasks.registry import all_metrics, lookup, task_of


class NotYetKnown(Invalid):
    """The name may come to mean something, once predictions show the monitor's kind or classes."""


class Formulas:
    """The names that mean something for one monitor."""

    def __init__(self, monitor: pb.Monitor, composites: Iterable[pb.Composite] = ()) -> None:
        self.monitor, self.task = monitor, task_of(monitor)
        self.metrics = self.task.metrics
        self.composites = {c.name: c for c in (*monitor.composites, *composites)}
        self._known: dict[str, Formula | Invalid] = {}

    def check(self, name: str) -> None:
        """Raises if the name cannot mean anything, now or later."""
        parts = self.composites[name].weights if name in self.composites else [name]
        for part in parts:
            try:
                self._term(part)
            except NotYetKnown:
                continue

    def find(self, name: str) -> Formula | Invalid:
        """The weighted sum of metrics that a name stands for, or why it stands for none.

        The error is returned, not raised: a declared name may turn out not to fit the monitor, and
        must not stop its reports.
        """
        if name not in self._known:
            parts = self.composites[name].weights if name in self.composites else {name: 1.0}
            formula: dict[Term, float] = {}
            try:
                for part in sorted(parts):
                    term = self._term(part)
                    formula[term] = formula.get(term, 0) + parts[part]
                self._known[name] = formula
            except Invalid as error:
                self._known[name] = error
        return self._known[name]

    def metrics_for(self, names: Iterable[str]) -> list[Metric]:
        """The metrics that these names need."""
        formulas = [each for each in map(self.find, names) if not isinstance(each, Invalid)]
        used = {term.metric for formula in formulas for term in formula}
        return [metric for metric in self.metrics if metric in used]

    def value(self, name: str, evaluation: Evaluation) -> MetricValue:
        """The value that a name has in an evaluation."""
        formula = self.find(name)
        if isinstance(formula, Invalid):
            return MetricValue(None, undefined=str(formula))
        return evaluation.combined(formula)

    def _term(self, written: str) -> Term:
        name, bracket, rest = written.partition("[")
        of_class = bool(bracket) and rest.endswith("]")
        if not self.task.is_settled and name != "coverage" and lookup(name):
            raise NotYetKnown("the monitor has no predictions yet")
        for metric in self.metrics if of_class or not bracket else ():
            if metric.name != name:
                continue
            if of_class and metric.per_class:
                return Term(metric, self._class(rest[:-1]))
            if not of_class and not metric.per_class:
                return Term(metric)
            if not of_class and metric.of_positive_class and self.task.positive_class:
                return Term(metric, self.task.positive_class)
        raise Invalid(f"unknown metric {quoted(written)}{self._hint(name, of_class)}")

    def _class(self, name: str) -> int:
        try:
            return self.task.class_number(name)
        except Invalid:
            if self.monitor.classes and all(self.monitor.classes):
                raise
            raise NotYetKnown(f"the class {quoted(name)} has not been seen yet") from None

    def _hint(self, name: str, of_class: bool) -> str:
        names = [metric.name for metric in self.metrics]
        if name in self.composites:
            return "; a composite cannot be part of another, and has no classes"
        if name in names and of_class:
            return f"; {name} has no value for each class, so leave the class out"
        if name in names and self.monitor.classes:
            average = f", or an average such as {name}_macro" if f"{name}_macro" in names else ""
            return f"; name a class, as in {name}[CLASS]{average}"
        if "@" in name and self.monitor.ranking.cutoffs and lookup(name):
            return f"; the monitor's cutoffs are {list(self.monitor.ranking.cutoffs)}"
        if "@" in name and any(known.startswith(name.partition("@")[0] + "@") for known in names):
            return "; add its cutoff to the monitor's `top_k`"
        known = names if self.task.is_settled else [metric.name for metric in all_metrics()]
        close = difflib.get_close_matches(name[:60].lower(), [*known, *self.composites], n=1)
        monitor = f" for a {self.task.name} monitor" if self.task.is_settled else ""
        return monitor + (f"; did you mean {close[0]}?" if close else "; see docs/metrics.md")
