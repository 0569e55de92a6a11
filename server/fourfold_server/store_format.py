"""What stored data depends on. A change here needs a new `FORMAT` and a migration.

Four more things are part of the format, and are code rather than constants: the bytes of counts
(`tally/codec.py`), score bins (`tally/bins.py`), pages of ids (`store/ids/`) and tasks' records.
`tests/store/test_format.py` pins them all. Nothing here may be derived from a default or a limit.
"""

import numpy as np
from numpy.typing import NDArray

FORMAT = 2

# `monitor` is always the monitor's id. Ids are random, so that none is ever used twice.
TABLES = {
    # Writers lock their monitor's row, and every commit raises its version.
    "monitors": """(name TEXT PRIMARY KEY, id BIGINT NOT NULL, version BIGINT NOT NULL,
        settings {bytes} NOT NULL, state TEXT NOT NULL)""",
    # What each commit changed of a monitor's segments: the combinations that it added, and the
    # numbers of those that had a row in a later period than before, each with that period.
    "segment_log": """(monitor BIGINT, position BIGINT, added TEXT NOT NULL, used TEXT NOT NULL,
        PRIMARY KEY (monitor, position))""",
    "producers": """(monitor BIGINT, name TEXT, seen BIGINT NOT NULL, ranges TEXT NOT NULL,
        digests {bytes} NOT NULL, PRIMARY KEY (monitor, name))""",
    # How far each replayable source has been counted. Its name is in UTF-8.
    "positions": """(monitor BIGINT, source {bytes}, position BIGINT NOT NULL,
        PRIMARY KEY (monitor, source))""",
    # What commits added to the counts, until it has been folded into blocks.
    "journal": """(monitor BIGINT, position BIGINT, received BIGINT NOT NULL,
        entries BIGINT NOT NULL, counts {bytes} NOT NULL, PRIMARY KEY (monitor, position))""",
    # The counts of one time bucket and a few segments.
    "blocks": """(monitor BIGINT, shard BIGINT, bucket BIGINT, id BIGINT, entries BIGINT NOT NULL,
        counts {bytes} NOT NULL, PRIMARY KEY (monitor, shard, bucket, id))""",
    # Copies of the blocks in a range of buckets, as `store/bundles.py` describes.
    "bundles": """(monitor BIGINT, start BIGINT, stop BIGINT NOT NULL, summed BIGINT NOT NULL,
        fingerprint BIGINT NOT NULL, counts {bytes} NOT NULL, PRIMARY KEY (monitor, start))""",
    # The sorted runs of ids. A page's key begins with its monitor's space.
    "id_spaces": "(space BIGINT PRIMARY KEY, monitor BIGINT NOT NULL)",
    "id_pages": "(key {row_key} PRIMARY KEY, data {bytes} NOT NULL)",
    # Deleted monitors whose rows have yet to be cleared away.
    "deleted": "(monitor BIGINT PRIMARY KEY)",
}

# The parts of a tally, each with the keys that say what its entries count.
# `shadow` is 1 for the predictions that totals leave out, since another of their id was served.
CELL = ("bucket", "segment", "shadow")
PARTS = {
    "decisions": (*CELL, "actual", "decided", "decided_by"),
    "cheapest": (*CELL, "actual", "decided"),
    "scores": (*CELL, "of_class", "outcome", "score", "coarseness"),
    "groups": (*CELL, "group", "outcome", "score", "halvings"),
    "lists": (*CELL, "actual"),
    # Multi-class: the labelled rows that have scores, by the true class's rank among those.
    "ranks": (*CELL, "rank"),
    # Multi-label: each class's own decisions, of the rows that have it or were flagged for it.
    "classes": (*CELL, "of_class", "actual", "decided"),
    # Multi-label: the labelled rows, by how many classes of each outcome they have.
    "overlaps": (*CELL, "tp", "fp", "fn"),
    # Sums that are kept without rounding, as `tally/exact.py` describes.
    "exact": (*CELL, "term", "power"),
    # An entry for each prediction of an id that has several. `values` is a vector of the task's.
    "pairs": (*CELL, "id", "stratum", "actual", "decided", "decided_by", "cheapest", "values"),
    # Where a bucket keeps only a sample of a stratum's pairs: how often its rate was halved.
    "pair_rates": ("bucket", "stratum", "halvings"),
    "lost": ("bucket", "loss"),  # Rows that were rejected or dropped.
}
# The sums that say how much, each with the power of the weight in it. Adding one changes no format.
SUMS = {
    "rows": 0,
    "weight": 1,
    "weight_squared": 2,
    "amount": 1,
    "amount_squared": 2,
    "without_amount": 0,  # Rows. Only decisions between two classes have it.
    "error": 1,  # The absolute error of a regression's predictions, on its histograms' scale.
    "digit": 1,  # Of an exact sum.
    "totals": 1,  # A vector in each entry, whose meaning is the task's.
}

# What was lost: a label that came on its own, a prediction for its label's sake, or any other row.
# The last is a row in conflict, whose loss is taken back once the conflict is settled.
LOST_ROW, LOST_LABEL, LOST_FOR_LABEL, LOST_IN_CONFLICT = range(4)

NO_CLASS = -1  # The actual class of a row that has no label.
# A row's outcome in one class's histogram. A label only moves a row between these, within its bin.
NEGATIVE, POSITIVE, UNLABELLED = range(3)
ABSTAINED = -2  # What was decided for a row whose decision is no class.
# A binary monitor stores an unlabelled row's outcome as this plus what was decided, so that silence
# can skip one side. A query makes them all `UNLABELLED`, as those of format 1 already are.
UNLABELLED_PASSED = 5
# How a row was decided. Each threshold that a monitor declares takes the next number after these.
GIVEN = 0  # It came with a predicted class, or took the class with the highest score.
DEFAULT_THRESHOLD = 1  # By 0.5, for want of a declared threshold.
# The number is negated for rows that were decided under `lower_is_positive`.

# Time buckets, in minutes: how long each is, and for how long rows are kept in such buckets.
MINUTE, HOUR, DAY = 1, 60, 1_440
MINUTES_KEPT, HOURS_KEPT = 3 * HOUR, 7 * DAY

# The numbers of segments. Real combinations follow from `FIRST_SEGMENT`, in order of arrival.
UNSEGMENTED, OVERFLOW, FIRST_SEGMENT = range(3)
SEGMENT_PERIOD_SECONDS = 30 * 86_400  # The time of a segment's latest row is kept only so finely.

# Each shard from 1 on holds a run of segments, so that a filter reads little and a block fits in
# memory. These five are special.
UNSEGMENTED_SHARD = 0
POOLED_SHARD = -1  # A second copy of the rows that have segments, summed over them.
MIXED_SHARD = -2  # Any segments, until a bucket has enough entries to be worth spreading.
PAIRS_SHARD = -3  # The pairs of all segments and their rates, which only comparisons read.
LOST_SHARD = -4  # The rows that were lost, which have no segment.

# Texts are stored as the first bits of their XXH3 hashes.
ID_BYTES = 12  # Among ten billion ids, the odds that any two collide are under one in a billion.
GROUP_BITS = 63
PAIR_BITS = 52  # Of an id among the pairs. A sample's rate takes up the first of them.
ITEM_BITS = 49  # An item's hash need only differ within its list.

HEAD_WORDS = 8  # Of an id record, which lie beside its hash. The rest are on a page of their own.
MARKED_SHADOW, NOT_SERVED = 1, 2  # The bits of a record's `role`: as it was sent, and as it counts.
# A stored record's role also has a bit which says that its inline label is not its id's, and above
# that the number of rows that were in conflict with it.
OVERRULED, ONE_CONFLICT, MOST_CONFLICTS = 4, 8, 31
# A label's time is in microseconds, above some bits that settle ties. 0 means no label of its own.
LABEL_TIE_BITS = 11  # Enough for every class, and leaves room for times up to the year 2112.
BY_RECEIPT = (1 << LABEL_TIE_BITS) - 1  # As those bits: it has no given time, so arrival decides.

LAG_GROWTH = 1.2  # Label lags are counted in bins that grow by this factor.


def label_time(microseconds: NDArray[np.int64]) -> NDArray[np.int64]:
    """A label's time as it is stored, with its bits for ties still clear."""
    return microseconds << LABEL_TIE_BITS


def shard_width(bins: int) -> int:
    """The segments in one shard, where a cell may have so many bins over all its histograms.

    >>> [shard_width(bins) for bins in (0, 16, 16_384, 3 * 16_384, 1 << 20)]
    [256, 16, 16, 5, 1]
    """
    return min(max(262_144 // bins, 1), 16) if bins else 256
