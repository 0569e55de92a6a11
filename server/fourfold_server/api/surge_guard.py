"""A last resort for when more large batches are arriving at once than memory can hold.

gRPC takes in a whole message for every stream that is being read, and tells nothing of it until
the message is complete. So when idle streams all wake, or slow ones overlap, the only sign is the
process's own memory. The guard then sheds most of the reads. The rest can finish, and the others'
clients resend.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

from fourfold_server import limits

_CHECK_SECONDS = 0.02  # Even on loopback, only some tens of megabytes arrive in this time.
_ORDINARY_GROWTH = 3 * limits.MIB  # Each second. Caches fill at such a pace, and are no surge.
_FURTHER_GROWTH = 16 * limits.MIB  # After a surge, this much more sheds reads again.
_SPARED = 16  # Chosen at random, since idle streams cannot be told from those that are filling.

type Shed = Callable[[], None]


class SurgeGuard:
    def __init__(self) -> None:
        self._reads: set[Shed] = set()
        self._watching: asyncio.Task[None] | None = None
        self._memory = psutil.Process().memory_info
        self._ceiling = self._last_check = math.inf

    @contextmanager
    def reading(self, shed: Shed) -> Iterator[None]:
        """Goes around a read. The guard may call `shed` to end it."""
        self._reads.add(shed)
        if self._could_surge and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            self._reads.discard(shed)

    def check_if_due(self) -> None:
        """For after each message: a surge makes one turn of the loop outlast many timers."""
        if time.monotonic() > self._last_check + _CHECK_SECONDS:
            self._check()

    @property
    def _could_surge(self) -> bool:
        return len(self._reads) * limits.BATCH_BYTES > limits.SURGE_BYTES

    async def _watch(self) -> None:
        while self._could_surge:
            self._check()
            await asyncio.sleep(_CHECK_SECONDS)
        self._ceiling = self._last_check = math.inf

    def _check(self) -> None:
        resident, now = self._memory().rss, time.monotonic()
        seconds, self._last_check = max(now - self._last_check, 0), now
        self._ceiling = min(
            self._ceiling + _ORDINARY_GROWTH * seconds, resident + limits.SURGE_BYTES
        )
        if resident > max(self._ceiling, limits.UNGUARDED_BYTES):
            self._ceiling = resident + _FURTHER_GROWTH
            for shed in random.sample([*self._reads], max(len(self._reads) - _SPARED, 0)):
                self._reads.remove(shed)
                shed()
