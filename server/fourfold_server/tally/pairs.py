"""The predictions of ids that several versions scored: all of them while they fit, then a sample.

An id is in the sample if its hash starts with as many zero bits as its stratum's rate has been
halved. So all its predictions are kept or none, wherever and whenever each arrives, and two
samples add by taking the lower rate. The fullest stratum is halved first, so a rare class is kept
whole. A sample takes at most 32 MB, and as much again for entries that take others back.
"""

from dataclasses import dataclass, field

import numpy as np

from fourfold_server.store_format import PAIR_BITS
from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.table import EMPTY, Table, concatenate

PARTS = ("pairs", "pair_rates")
MAX_ENTRIES = 1 << 18
MAX_NUMBERS = 4_000_000  # So there is room for fewer entries where each has many values.
NUMBERS_PER_ENTRY = 8  # About the room that an entry takes beside its values.


@dataclass(frozen=True, eq=False)
class PairSample:
    entries: Table = EMPTY
    halvings: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # By stratum.

    def plus(self, entries: Table, rates: Table = EMPTY) -> PairSample:
        """The sum with entries that were sampled at some rates, at the highest rates that fit."""
        strata = max(int(table["stratum"].max(initial=0)) + 1 for table in (entries, rates))
        halvings = np.pad(self.halvings, (0, max(strata - len(self.halvings), 0)))
        np.maximum.at(halvings, rates.full("stratum"), rates.full("halvings"))
        both = concatenate([_sampled(each, halvings) for each in (self.entries, entries)]).netted()
        halvings = _fitting(both, halvings)
        return PairSample(_sampled(both, halvings), halvings)

    @property
    def rates(self) -> Table:
        """The strata that are sampled, as the part "pair_rates" holds them."""
        sampled = np.flatnonzero(self.halvings)
        return Table(len(sampled), stratum=sampled, halvings=self.halvings[sampled])

    def stands_for(self, entries: Table) -> Floats:
        """For each of the sample's entries, one over the chance that it was kept."""
        return np.ldexp(1.0, self.halvings[entries.full("stratum")])


def _sampled(entries: Table, halvings: Array) -> Table:
    if not halvings.any():
        return entries
    return entries.take(entries.full("id") >> PAIR_BITS - halvings[entries["stratum"]] == 0)


def _fitting(entries: Table, at_least: Array) -> Array:
    """The halvings at which the entries that add fit, and so do those that take back."""
    width = entries["values"].shape[-1]
    room = min(MAX_ENTRIES, MAX_NUMBERS // (width + NUMBERS_PER_ENTRY))
    if len(entries) <= room:
        return at_least
    halvings, strata = at_least.copy(), np.arange(len(at_least))
    leading_zeros = PAIR_BITS - np.frexp(entries.full("id").astype(float))[1]
    shape = (2, len(strata), PAIR_BITS + 2)
    places = (entries.full("rows") <= 0, entries.full("stratum"), leading_zeros)
    counts = np.bincount(np.ravel_multi_index(places, shape), minlength=np.prod(shape))
    # By sign, stratum and halvings: how many entries would be left.
    for left in np.cumsum(counts.reshape(shape)[..., ::-1], axis=-1)[..., ::-1]:
        while (kept := left[strata, halvings]).sum() > room:
            halvings[kept.argmax()] += 1
    return halvings
