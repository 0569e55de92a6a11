"""From classified rows to their counts."""

import numpy as np

from fourfold_server.tally.counts import CELL, CHUNK_ENTRIES, Counts, outcomes, total
from fourfold_server.tally.decisions import NO_CLASS
from fourfold_server.tally.groups import NO_GROUP
from fourfold_server.tally.table import Table


def count_rows(rows: Table, max_bins: int) -> Counts:
    """Count rows that have a `bucket`, `segment`, `actual`, `decided` and `decided_by`.

    They may also have a `weight`, `amount`, `group` and `cheapest` class, and a `score` (binary)
    or a vector of `class_scores`, unless they are `unscored`. Where `rows` is -1, the row is
    taken back.
    """
    if not rows:
        return Counts()
    sign, actual = rows["rows"], rows["actual"]
    base = Table(len(rows), rows=sign, **{key: rows[key] for key in CELL})
    if "weight" in rows:
        weight = rows["weight"]
        base = base.replace(weight=weight * sign, weight_squared=weight * weight * sign)
    if "amount" in rows:
        amount = rows["amount"] * base["weight"]
        base = base.replace(amount=amount, amount_squared=amount * amount * sign)
    decisions = base.replace(actual=actual, decided=rows["decided"], decided_by=rows["decided_by"])
    counts = Counts(decisions=decisions)
    if "cheapest" in rows:
        cheapest = base.replace(actual=actual, decided=rows["cheapest"])
        counts.parts["cheapest"] = cheapest.take(rows.full("cheapest") != NO_CLASS)
    has_score = rows["unscored"] == 0
    if "score" in rows:
        scored = base.replace(score=rows["score"], outcome=outcomes(actual, 1))
        counts.parts["scores"] = scored.replace(of_class=np.int16(1)).take(has_score)
        if "group" in rows:
            grouped = scored.replace(group=rows["group"], amount=None, amount_squared=None)
            counts.parts["groups"] = grouped.take(has_score & (rows["group"] != NO_GROUP))
    terms = [Counts(**counts.parts).compacted(max_bins)]
    if "class_scores" in rows:
        scored = base.replace(actual=actual, score=rows["class_scores"])
        terms += _class_scores(scored.take(has_score), max_bins)
    return total(terms)


def _class_scores(rows: Table, max_bins: int) -> list[Counts]:
    """An entry for each row and class, made for a few classes at a time."""
    scores, actual = rows["score"], rows["actual"]
    rows = rows.replace(score=None, actual=None)
    classes = np.arange(scores.shape[1], dtype=np.int16)
    step = 1 if len(rows) > max_bins else max(CHUNK_ENTRIES // max(len(rows), 1), 1)
    terms = []
    for first in range(0, len(classes), step):
        some = classes[first : first + step]
        entries = rows if step == 1 else rows.take(np.tile(np.arange(len(rows)), len(some)))
        entries = entries.replace(
            of_class=some[0] if step == 1 else some.repeat(len(rows)),
            score=scores[:, first : first + step].T.ravel(),
            outcome=outcomes(np.broadcast_to(actual, len(rows)), some[:, None]).ravel(),
        )
        terms.append(Counts(scores=entries).compacted(max_bins))
    return terms
