"""A regression monitor's columns and id record: a predicted number and a true one."""

import numpy as np

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.rows.records import WORD
from fourfold_server.rows.schema import RECEIVED, REPLACE, ROLE, SEGMENT, TIME, Column
from fourfold_server.store_format import NO_CLASS
from fourfold_server.tally.arrays import Array
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier.columns import WEIGHT_COLUMN
from fourfold_server.tasks.records import TruthRecords, cells_and_sums

# `actual` and `decided` are 0 in a row that has a label and a prediction.
COLUMNS = (
    RECEIVED,
    TIME,
    SEGMENT,
    Column("actual", "<i2", NO_CLASS),
    Column("decided", "<i2", NO_CLASS),
    ROLE,
    REPLACE,
    Column("score", "<f8", np.nan),
    Column("truth", "<f8", np.nan),
    Column("label_time", "<i8"),
    WEIGHT_COLUMN,
)


class NumberRecords(TruthRecords):
    def _keys_of(self, truth: Array) -> Array:
        return (truth + 0.0).view(WORD)  # The sum makes -0 into 0.

    def put_label(self, out: pb.HeldLabel, place: int) -> None:
        out.value = self["truth"][place]

    def pair_entries(self) -> Table:
        """The values are the prediction and any truth. The unlabelled rows are a stratum."""
        rows = self.rows()
        truth = np.where(rows["actual"] == NO_CLASS, np.nan, rows["truth"])  # One NaN for all.
        return cells_and_sums(self._task, self._monitor, rows).replace(
            actual=rows["actual"],
            stratum=rows["actual"] - NO_CLASS,
            values=np.column_stack([rows["score"], truth]),
        )
