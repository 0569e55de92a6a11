"""Ends idle streams when they all wake at once with large batches.

gRPC takes in a whole message for every stream that is being read, and tells nothing of it until
the message is complete. Reads of idle streams reserve no room, so the only sign that many of them
are filling is the process's own memory. Their clients resend on new streams, which do reserve.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import psutil

from fourfold_server import limits
from fourfold_server.errors import Unavailable

T = TypeVar("T")

_CHECK_SECONDS = 0.02  # Even on loopback, only some tens of megabytes arrive in this time.
_ORDINARY_GROWTH = 3 * limits.MIB  # Each second. Caches fill at such a pace, and are no surge.


class SurgeGuard:
    def __init__(self) -> None:
        self._readers: set[asyncio.Task[object] | None] = set()
        self._watching: asyncio.Task[None] | None = None
        self.exempt: set[asyncio.Task[object] | None] = set()  # Readers that have reserved room.

    async def read(self, read: Callable[[], Awaitable[T]]) -> T:
        """Raises `Unavailable` if a surge comes while this read is waiting."""
        self._readers.add(reader := asyncio.current_task())
        if self._could_surge and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(self._watch())
        try:
            return await read()
        except asyncio.CancelledError:
            if reader is None or reader in self._readers or reader.uncancel():
                raise
            raise Unavailable("too many batches arrive at once; resend what has no ack") from None
        finally:
            self._readers.discard(reader)

    @property
    def _could_surge(self) -> bool:
        return len(self._readers) * limits.BATCH_BYTES > limits.SURGE_BYTES

    async def _watch(self) -> None:
        memory = psutil.Process().memory_info
        usual = float(memory().rss)
        while self._could_surge:
            await asyncio.sleep(_CHECK_SECONDS)
            resident = memory().rss
            usual = min(usual + _ORDINARY_GROWTH * _CHECK_SECONDS, resident)
            if resident > usual + limits.SURGE_BYTES:
                usual = resident
                for reader in filter(None, self._readers - self.exempt):
                    self._readers.remove(reader)
                    reader.cancel()
