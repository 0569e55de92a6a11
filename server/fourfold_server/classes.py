"""From the names that callers use for classes to their numbers."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fourfold.classes import TRUTH, plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import Invalid
from fourfold_server.names import listed, quoted


def truth(name: str) -> bool | None:
    """What a name means, if it is a way to spell yes or no."""
    return TRUTH.get(plain(name))


def class_finder(
    classes: Sequence[str], any_yes_or_no: bool = False
) -> Callable[[str], int | None]:
    """Finds a class by its exact name, else by a spelling that can only mean that class.

    >>> [class_finder(["0", "1"], any_yes_or_no=True)(name) for name in ("1.0", "No", "2")]
    [1, 0, None]
    """
    return _class_finder(tuple(classes[:]), any_yes_or_no)


@lru_cache(maxsize=64)  # Every batch needs one, and there may be a thousand classes.
def _class_finder(classes: tuple[str, ...], any_yes_or_no: bool) -> Callable[[str], int | None]:
    exact = {name: number for number, name in enumerate(classes) if name}
    loose: dict[str, int | None] = {}
    for name, number in exact.items():
        loose[plain(name)] = None if plain(name) in loose else number
    meanings = {truth(name): number for name, number in exact.items()}
    if any_yes_or_no and None not in meanings and len(meanings) == len(exact):
        loose = {spelling: meanings.get(meaning) for spelling, meaning in TRUTH.items()}
    return lambda name: exact[name] if name in exact else loose.get(plain(name))


def abstains(settings: pb.Monitor, decision: str) -> bool:
    """Whether a value of `predicted` is one that the monitor declares to be no class."""
    return bool(settings.abstain) and plain(decision) in map(plain, settings.abstain)


def unknown_class(name: str, classes: Sequence[str]) -> str:
    known = f"unknown class {quoted(name)}; the classes are {listed(filter(None, classes))}"
    if list(classes) == ["0", "1"]:
        return f"{known} (for other names, say which is `positive`, or declare `classes`)"
    return known


def names_classes(declared: pb.Monitor | pb.Declaration | None) -> bool:
    """Whether it says what the classes are, rather than which of them have been seen so far."""
    is_partial = isinstance(declared, pb.Declaration) and declared.more_classes
    return declared is not None and bool((declared.classes and not is_partial) or declared.positive)


def cost_table(matrix: pb.CostMatrix, classes: Sequence[str]) -> NDArray[np.float64]:
    """The cost of each outcome, indexed [actual, predicted]."""
    find = class_finder(classes)
    mistake = matrix.default_mistake if matrix.HasField("default_mistake") else 1.0
    table = np.full((len(classes), len(classes)), mistake)
    np.fill_diagonal(table, 0.0)
    for entry in matrix.entries:
        actual, predicted = find(entry.actual), find(entry.predicted)
        if actual is None or predicted is None:
            name = entry.actual if actual is None else entry.predicted
            raise Invalid(f"cost_matrix: {unknown_class(name, classes)}")
        table[actual, predicted] = entry.cost
    if not np.isfinite(table).all():
        raise Invalid("cost_matrix: every cost must be a finite number")
    return table
