"""Lets a query that runs on a thread notice that its caller has gone."""

import threading
from contextvars import ContextVar

caller_gone = ContextVar[threading.Event | None]("caller_gone", default=None)


class Abandoned(Exception):
    """Nobody waits for the answer any more."""


def stop_if_abandoned() -> None:
    """Call this between the steps of any work that can take long."""
    if (gone := caller_gone.get()) and gone.is_set():
        raise Abandoned
