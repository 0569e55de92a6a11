"""What a call's headers say about whoever made it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from fourfold_server.api.access import Access, Scope, Tokens
from fourfold_server.clock import steady_seconds
from fourfold_server.ingest.writer import Sender

CLOCK_HEADER = "fourfold-clock"
_LATEST_CLOCK = 2**32  # The year 2106. Past it, the header holds milliseconds or nonsense.


@dataclass(frozen=True)
class Caller:
    access: Access
    clock: Callable[[], float] | None  # What its own clock reads, if it has said.

    @classmethod
    def of(cls, headers: Mapping[str, Any], tokens: Tokens | None, needed: Scope) -> Self:
        """The caller that these headers describe. Raises unless it has the scope that is needed."""
        access = Access(tokens, str(headers.get("authorization", "")), needed)
        try:
            their_time = float(headers.get(CLOCK_HEADER, math.nan))
        except ValueError:
            their_time = math.nan
        offset = their_time - steady_seconds()
        has_clock = 0 < their_time < _LATEST_CLOCK
        return cls(access, (lambda: offset + steady_seconds()) if has_clock else None)

    def as_sender(self) -> Sender:
        return Sender(self.access.check, self.clock)
