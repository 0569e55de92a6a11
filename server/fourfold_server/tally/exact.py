"""Sums without rounding, for quantities whose terms nearly cancel.

The variance of targets such as 1e9 ± 1 is the difference of two sums that agree in 18 digits, and
a wild label that is corrected would leave its rounding behind in a float. So such a sum is kept as
whole digits in base 2**24, with an entry for each `power` of the base. Digits are so small that
adding them as floats is exact, and so these tables add like any other. `term` says which sum an
entry belongs to.
"""

from fractions import Fraction

import numpy as np

from fourfold_server.tally.arrays import Array, Floats
from fourfold_server.tally.table import EMPTY, Table, concatenate

_BITS = 24  # Of a digit. That leaves room to add 500 million of them between two carries.
_SPLITTER = 2.0**27 + 1  # Cuts a float into halves whose products are exact (Dekker, 1971).
_SMALLEST = 2.0**-900  # Less counts as 0, so that no step leaves the range of floats.


def entries_of(keys: Table, values: Floats) -> Table:
    """The entries that sum these values, by their rows' keys.

    >>> table = entries_of(Table(3, term=0), np.array([1e30, 0.25, -1e30]))
    >>> totals(table)
    {0: Fraction(1, 4)}
    """
    keys = keys.replace(rows=np.int8(0))
    rest, pieces = np.where(np.abs(values) < _SMALLEST, 0, values), []
    power = (np.frexp(rest)[1] - 1) // _BITS
    while (left := rest != 0).any():
        if not left.all():
            keys, rest, power = keys.take(left), rest[left], power[left]
        digit = np.trunc(np.ldexp(rest, -_BITS * power))
        pieces.append(keys.replace(power=power, digit=digit))
        rest, power = rest - np.ldexp(digit, _BITS * power), power - 1
    return concatenate(pieces).collapse()


def product(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The rounded product, and what the rounding took from it.

    >>> product(np.array([1e9 + 1]), np.array([1e9 + 1]))[1].tolist()
    [1.0]
    """
    (a, b), (c, d), rounded = _halves(left), _halves(right), left * right
    return rounded, a * c - rounded + a * d + b * c + b * d


def _halves(values: Floats) -> tuple[Floats, Floats]:
    spread = values * _SPLITTER
    high = spread - (spread - values)
    return high, values - high


def carried(entries: Table) -> Table:
    """The same sums in few entries, whose digits are small again."""
    entries = entries.collapse()
    if not entries or np.abs(entries["digit"]).max() < 2.0 ** (_BITS + 8):
        return entries
    return entries_of(entries.replace(power=None, digit=None), _values(entries))


def scaled(entries: Table, factor: Array) -> Table:
    """The entries with each multiplied by its factor."""
    if not entries:
        return EMPTY
    keys = entries.replace(power=None, digit=None)
    return concatenate([entries_of(keys, part) for part in product(_values(entries), factor)])


def _values(entries: Table) -> Floats:
    return np.ldexp(entries.full("digit"), _BITS * entries.full("power").astype(np.int32))


def totals(entries: Table) -> dict[int, Fraction]:
    """The sum of each term that has entries."""
    sums: dict[int, Fraction] = {}
    for term, value in zip(entries.full("term").tolist(), _values(entries).tolist(), strict=True):
        sums[term] = sums.get(term, 0) + Fraction(value)
    return sums
