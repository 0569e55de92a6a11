"""The classes that a multi-class monitor's rows and other settings name."""

from collections.abc import Collection

import numpy as np

from fourfold.classes import plain
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.classes import abstains
from fourfold_server.names import name_problem
from fourfold_server.rows.batch import Batch, TextColumn


def named_by_rows(settings: pb.Monitor, batch: Batch, early: Collection[str] = ()) -> list[str]:
    """The new classes that predictions name, in the order of their rows and as far as they fit.

    `early` are the labels that came before them. A model that scores each class has said what its
    classes are, so its rows name none.
    """
    fields = [] if batch.scored_classes else ["predicted", "labels"]
    known = {"", *settings.classes}
    texts = (batch.texts[field] for field in fields if field in batch.texts)
    firsts = [
        (row, column, name)
        for column, text in enumerate(texts)
        if not known.issuperset(text.values)
        for name, row in _first_rows(text).items()
    ]
    seen_so_far = [*early, *(batch.declaration.classes if batch.declaration and fields else ())]
    if not firsts and known.issuperset(seen_so_far):
        return []
    taken, new = set(map(plain, known)), list[str]()
    for name in (*seen_so_far, *(name for *_, name in sorted(firsts))):
        if len(settings.classes) + len(new) >= limits.CLASSES:
            break
        if not (plain(name) in taken or abstains(settings, name) or name_problem("", name)):
            taken.add(plain(name))
            new.append(name.strip())
    return new


def named_by_settings(settings: pb.Monitor) -> list[str]:
    """The classes that other settings refer to, which a monitor must have from its first rows."""
    entries = settings.cost_matrix.entries
    names = [name for entry in entries for name in (entry.actual, entry.predicted)]
    return list(dict.fromkeys(filter(None, [*names, settings.silence.label])))


def _first_rows(text: TextColumn) -> dict[str, int]:
    if text.indices is None:
        return {name: row for row, name in reversed(list(enumerate(text.values)))}
    used, rows = np.unique(text.indices, return_index=True)
    latest_first = np.argsort(-rows).tolist()
    return {text.values[used[place]]: int(rows[place]) for place in latest_first}
