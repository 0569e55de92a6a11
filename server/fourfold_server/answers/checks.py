"""What makes costs, composites and gates valid, in a declaration or in a request."""

import math
from collections.abc import Sequence

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.answers import options
from fourfold_server.answers.formulas import Formulas
from fourfold_server.errors import Invalid
from fourfold_server.names import check_name, quoted
from fourfold_server.tasks.registry import lookup, task_of


def check_monitor(monitor: pb.Monitor) -> None:
    options.check_cost_matrix(monitor.cost_matrix)
    options.declared_options(task_of(monitor))
    formulas = Formulas(monitor)
    check_composites(monitor.composites, formulas)
    check_gates(monitor.gates, formulas)


def check_composites(composites: Sequence[pb.Composite], formulas: Formulas) -> None:
    options.in_range("the number of composites", len(composites), 0, limits.COMPOSITES)
    names = [composite.name for composite in composites]
    for composite in composites:
        name = quoted(composite.name)
        check_name("the composite's name", composite.name)
        if lookup(composite.name) or "[" in composite.name:
            raise Invalid(f"the composite {name} could be taken for a metric; give it another name")
        if names.count(composite.name) > 1:
            raise Invalid(f"two composites are named {name}")
        terms = len(composite.weights)
        options.in_range(f"the number of metrics in {name}", terms, 1, limits.COMPOSITE_TERMS)
        for weight in composite.weights.values():
            options.in_range(f"a weight in {name}", weight, -limits.COST, limits.COST)
        formulas.check(composite.name)


def check_gates(gates: Sequence[pb.Gate], formulas: Formulas) -> None:
    options.in_range("the number of gates", len(gates), 0, limits.GATES)
    for gate in gates:
        formulas.check(gate.metric)
        name = f"the gate on {quoted(gate.metric)}"
        if not (gate.HasField("at_least") or gate.HasField("at_most")):
            raise Invalid(f"{name} needs `at_least` or `at_most`")
        if not (math.isfinite(gate.at_least) and math.isfinite(gate.at_most)):
            raise Invalid(f"{name} needs finite limits")
        if gate.HasField("at_least") and gate.HasField("at_most") and gate.at_least > gate.at_most:
            raise Invalid(f"{name} can never pass: `at_least` is above `at_most`")
