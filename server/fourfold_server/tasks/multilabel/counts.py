"""What multi-label rows add to the counts. `tally/label_sets.py` reads them."""

from collections.abc import Iterator

import numpy as np

from fourfold_server.store_format import NO_CLASS, UNLABELLED
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.counts import CHUNK_ENTRIES, Counts
from fourfold_server.tally.table import Table, concatenate
from fourfold_server.tasks.classifier.counts import class_histograms, with_missing_amounts


def counts_of(rows: Table, base: Table, max_bins: int) -> Iterator[Counts]:
    """`base` has each row's cell and sums."""
    truth, flagged, unlabelled = rows["truth"], rows["flagged"], rows.full("actual") == NO_CLASS
    each_row = base.replace(actual=rows["actual"], decided_by=rows["decided_by"])
    tp, true, flags = (m.sum(axis=1, dtype=np.int16) for m in (truth & flagged, truth, flagged))
    overlaps = base.replace(tp=tp, fp=flags - tp, fn=true - tp).take(~unlabelled)
    yield Counts(
        decisions=with_missing_amounts(each_row),
        overlaps=overlaps.collapse(),
        classes=concatenate([*_class_decisions(base, truth.T, flagged.T, unlabelled)]),
    )
    if_unlabelled = unlabelled.view(np.int8) * np.int8(UNLABELLED)  # Such a row has no true class.
    yield from class_histograms(
        base.replace(score=rows["score"]),
        lambda some: truth.T[some].view(np.int8) + if_unlabelled,
        max_bins,
    )


def _class_decisions(
    base: Table, truth: Array, flagged: Array, unlabelled: Array
) -> Iterator[Table]:
    """From a line for each class. A few classes at a time."""
    step = max(CHUNK_ENTRIES // 4 // len(base), 1)
    for first in range(0, len(truth), step):
        true, flags = truth[first : first + step].ravel(), flagged[first : first + step].ravel()
        places = np.flatnonzero(true | flags)
        of_class, row = np.divmod(places, len(base)) if step > 1 else (np.int16(0), places)
        entries = base.take(row).replace(
            of_class=(first + of_class).astype(np.int16),
            actual=true.take(places).view(np.int8) - unlabelled.take(row).view(np.int8),
            decided=flags.take(places).view(np.int8),
        )
        yield with_missing_amounts(entries)
