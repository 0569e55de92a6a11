"""A monitor that has yet to learn its kind or its classes. Labels can already wait in it."""

from typing import ClassVar

from fourfold_server.metrics.catalogue import COVERAGE
from fourfold_server.metrics.evaluation import Evaluation
from fourfold_server.tasks.classifier.columns import DECISION_COLUMNS
from fourfold_server.tasks.classifier.task import Classifier


class Undecided(Classifier):
    name = "new"
    is_settled = False
    columns = DECISION_COLUMNS  # Every classifier's record begins with these.
    sections: ClassVar = {"Before labels arrive": [COVERAGE]}
    usual_metrics = "coverage"
    panels = "status"

    def class_against_rest(self, class_name: str, what: str) -> None:
        return None

    def lead_metrics(self, evaluation: Evaluation) -> list[str]:
        return []
