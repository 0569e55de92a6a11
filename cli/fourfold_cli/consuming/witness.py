"""Tells a topic that has been made anew from the one that was counted.

Beside each partition's position, the monitor keeps a witness: the offset of the last message that
was counted, with a checksum of that message in the low bits. Like a position, it only rises.
"""

import zlib

from fourfold_cli.consuming.topic import Polled

_CHECKSUM_BITS = 20
_OFFSET_BITS = 63 - _CHECKSUM_BITS


def of_message(polled: Polled, place: int) -> int:
    """0, which is no witness, for an offset that leaves no room for the checksum."""
    if (end := int(polled.offsets[place]) + 1) >> _OFFSET_BITS:
        return 0
    content = f"{polled.times[place]:.3f} ".encode() + (polled.values[place] or b"")
    return end << _CHECKSUM_BITS | zlib.crc32(content) % (1 << _CHECKSUM_BITS)


def offset_of(witness: int) -> int:
    return (witness >> _CHECKSUM_BITS) - 1
