"""From the names that callers use for classes to their numbers."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import Invalid

_TRUTH = {
    "1": True,
    "true": True,
    "yes": True,
    "0": False,
    "-1": False,
    "false": False,
    "no": False,
}


def plain(name: str) -> str:
    """A name without the differences that spreadsheets introduce: case, spaces, 2.0 for 2."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name.strip().casefold())


def truth(name: str) -> bool | None:
    """What a name means, if it is a way to spell yes or no."""
    return _TRUTH.get(plain(name))


def class_finder(monitor: pb.Monitor) -> Callable[[str], int | None]:
    """Finds a class by its exact name, else by a spelling that can only mean that class."""
    exact = {name: number for number, name in enumerate(monitor.classes) if name}
    loose: dict[str, int | None] = {}
    for name, number in exact.items():
        loose[plain(name)] = None if plain(name) in loose else number
    meanings = {truth(name): number for name, number in exact.items()}
    if monitor.kind == pb.KIND_BINARY and None not in meanings and len(meanings) == len(exact):
        loose = {spelling: meanings.get(meaning) for spelling, meaning in _TRUTH.items()}
    return lambda name: exact[name] if name in exact else loose.get(plain(name))


def unknown_class(name: str, monitor: pb.Monitor) -> str:
    known = f"unknown class {quoted(name)}; the classes are {listed(filter(None, monitor.classes))}"
    if list(monitor.classes) == ["0", "1"]:
        return f"{known} (for other names, say which is `positive`, or declare `classes`)"
    return known


def cost_table(matrix: pb.CostMatrix, classes: Sequence[str]) -> NDArray[np.float64]:
    """The cost of each outcome, indexed [actual, predicted]."""
    monitor = pb.Monitor(classes=classes, kind=pb.KIND_MULTICLASS)
    find = class_finder(monitor)
    mistake = matrix.default_mistake if matrix.HasField("default_mistake") else 1.0
    table = np.full((len(classes), len(classes)), mistake)
    np.fill_diagonal(table, 0.0)
    for entry in matrix.entries:
        actual, predicted = find(entry.actual), find(entry.predicted)
        if actual is None or predicted is None:
            name = entry.actual if actual is None else entry.predicted
            raise Invalid(f"cost_matrix: {unknown_class(name, monitor)}")
        table[actual, predicted] = entry.cost
    if not np.isfinite(table).all():
        raise Invalid("cost_matrix: every cost must be a finite number")
    return table


def quoted(text: str) -> str:
    """A caller's text, short and printable enough for an error message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(quoted, names[:8])) + more
