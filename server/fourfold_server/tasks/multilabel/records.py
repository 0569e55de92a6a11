"""A multi-label monitor's id record: each class's score, decision and truth."""

from itertools import compress

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.rows.records import Keys, hash_ids
from fourfold_server.tally.arrays import Array, widened
from fourfold_server.tally.table import Table
from fourfold_server.tasks.multilabel.columns import unpacked
from fourfold_server.tasks.records import TruthRecords, cells_and_sums
from fourfold_server.tasks.task import Labelling

_FLAGGED, _TRUE = 1, 2  # The bits of the number that follows each score in a pair's values.


class SetRecords(TruthRecords):
    def _keys_of(self, truth: Array) -> Array:
        """The sum of a hash of each class's name, since their numbers depend on arrival."""
        keys, places = Keys.distinct(hash_ids(self._task.class_names))
        return np.einsum("ij,j->i", truth, keys.high[places])  # type: ignore[no-any-return]

    def labelled_by(self, labels: Table, predicted: Array) -> Labelling:
        if labels:
            labels = labels.replace(truth=unpacked(labels["truth"], len(self._task.class_names)))
        return super().labelled_by(labels, predicted)

    def put_prediction(self, out: pb.HeldPrediction, place: int) -> None:
        super().put_prediction(out, place)
        out.flagged.extend(compress(self._task.class_names, self["flagged"][place]))

    def put_label(self, out: pb.HeldLabel, place: int) -> None:
        out.SetInParent()  # The empty set is a label too.
        out.classes.extend(compress(self._task.class_names, self["truth"][place]))

    def pair_entries(self) -> Table:
        """The strata are the unlabelled rows, those with no class, and the others."""
        rows = self.rows()
        bits = _FLAGGED * rows["flagged"] + _TRUE * rows["truth"]
        # A class that is added later must not change the entry that takes this one back.
        bits = np.where(bits, bits, np.nan)
        return cells_and_sums(self._task, self._monitor, rows).replace(
            actual=rows["actual"],
            stratum=rows["actual"] + 1 + rows["truth"].any(axis=1),
            values=np.stack([rows["score"], bits], axis=-1).reshape(len(rows), -1),
        )


def rows_of_pairs(entries: Table, classes: int) -> Table:
    """The `score`, `flagged` and `truth` of what `pair_entries` gave, with its other columns."""
    values = widened(entries["values"], 2 * classes, np.nan)
    bits = np.nan_to_num(values[:, 1::2]).astype(np.int8)
    return entries.replace(
        score=values[:, ::2], flagged=bits & _FLAGGED > 0, truth=bits & _TRUE > 0
    )
