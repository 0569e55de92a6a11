"""A last resort for when more large batches are arriving at once than memory can hold.

gRPC takes in a whole message for every stream that is being read, and tells nothing of it until
the message is complete. So when idle streams all wake, or slow ones overlap, the only sign is the
process's own memory. The guard then ends most of the reads. The rest can finish, and the others'
clients resend.
"""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable

import psutil

from fourfold_server import limits
from fourfold_server.errors import Unavailable

_CHECK_SECONDS = 0.02  # Even on loopback, only some tens of megabytes arrive in this time.
_ORDINARY_GROWTH = 3 * limits.MIB  # Each second. Caches fill at such a pace, and are no surge.
_FURTHER_GROWTH = 16 * limits.MIB  # After a surge, this much more ends reads again.
_SPARED = 16  # Chosen at random, since idle streams cannot be told from those that are filling.


class SurgeGuard:
    def __init__(self) -> None:
        self._readers: set[asyncio.Task[object] | None] = set()
        self._watching: asyncio.Task[None] | None = None

    async def read[T](self, read: Callable[[], Awaitable[T]]) -> T:
        """Raises `Unavailable` if the guard ends this read."""
        self._readers.add(reader := asyncio.current_task())
        if self._could_surge and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(self._watch())
        try:
            return await read()
        except asyncio.CancelledError:
            if reader is None or reader in self._readers or reader.uncancel():
                raise
            raise Unavailable("the server is short of memory; resend what has no ack") from None
        finally:
            self._readers.discard(reader)

    @property
    def _could_surge(self) -> bool:
        return len(self._readers) * limits.BATCH_BYTES > limits.SURGE_BYTES

    async def _watch(self) -> None:
        memory, ceiling = psutil.Process().memory_info, math.inf
        while self._could_surge:
            resident = memory().rss
            ceiling = min(
                ceiling + _ORDINARY_GROWTH * _CHECK_SECONDS, resident + limits.SURGE_BYTES
            )
            if resident > max(ceiling, limits.UNGUARDED_BYTES):
                ceiling, readers = resident + _FURTHER_GROWTH, [*filter(None, self._readers)]
                for reader in random.sample(readers, max(len(readers) - _SPARED, 0)):
                    self._readers.remove(reader)
                    reader.cancel()
            await asyncio.sleep(_CHECK_SECONDS)
