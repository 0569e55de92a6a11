"""Makes many small sums in one pass, since a pass takes nearly as long for one as for a hundred."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from fourfold_server import limits
from fourfold_server.query.plan import Shape
from fourfold_server.query.sums import RunningSum
from fourfold_server.tally.counts import Counts, total

_FEW_ENTRIES = 4_096
# With no more than these, the histograms of one pass do not have to share their bins.
_HISTOGRAMS_AT_ONCE = limits.QUERY_BINS // _FEW_ENTRIES


def sums_of(each: Iterable[tuple[Shape, Iterator[Counts]]]) -> list[RunningSum]:
    """The sum of each series of counts, none of which is divided into slices."""
    sums, alike = list[RunningSum](), defaultdict[Hashable, dict[int, Counts]](dict)
    for shape, terms in each:
        first = next(terms, Counts())
        if 0 < len(first) <= _FEW_ENTRIES and not first["groups"]:
            if (second := next(terms, None)) is None:
                alike[shape, *_layout(first)][len(sums)], first = first, Counts()
            else:
                terms = chain([second], terms)
        sums.append(RunningSum(shape).plus_all(chain([first], terms)))
    for small in alike.values():
        places = list(small)
        shape = sums[places[0]].shape
        step = max(_HISTOGRAMS_AT_ONCE // max(len(shape.scored_classes), 1), 1)
        for some in (places[start : start + step] for start in range(0, len(places), step)):
            for place, summed in zip(some, _at_once(shape, [small[p] for p in some]), strict=True):
                sums[place] = summed
    return sums


def _layout(counts: Counts) -> list[Hashable]:
    """Counts that differ in this would lend each other columns if they were laid end to end."""
    return [
        (part, name, column.shape[1:])
        for part, table in counts.parts.items()
        for name, column in table.columns.items()
    ]


def _at_once(shape: Shape, terms: Sequence[Counts]) -> Iterator[RunningSum]:
    """Sums the terms as if each were a period of one query, and takes those apart."""
    parts = {
        part: table.replace(period=np.arange(len(terms)).repeat([len(t[part]) for t in terms]))
        for part, table in total(terms).parts.items()
    }
    slices = RunningSum(shape).plus(Counts(**parts)).slices
    for period in range(len(terms)):
        if (own := slices.get((period, 0))) is None:  # Its entries have all been taken back.
            yield RunningSum(shape)
        else:
            tables = own.tables.map(lambda table: table.replace(period=None))
            yield RunningSum(shape, {(0, 0): replace(own, tables=tables)})
