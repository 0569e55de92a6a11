"""Outlasts the server's outages, since the topic keeps the messages meanwhile."""

import logging
import threading
from collections.abc import Callable

from fourfold import Unavailable

logger = logging.getLogger("fourfold.consume")


_RETRY_SECONDS = 0.2


class Stopped(Exception):
    """The consumer was asked to stop while the server was away."""


class Waiter:
    """Repeats a call until the server answers, or `stop` is set."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.is_server_up = True

    def call[Answer](self, call: Callable[[], Answer]) -> Answer:
        while True:
            try:
                answer = call()
            except Unavailable as error:
                if self.is_server_up:
                    logger.warning("Waiting, since %s.", error)
                self.is_server_up = False
                if self.stop.wait(_RETRY_SECONDS):
                    raise Stopped from None
            else:
                self.is_server_up = True
                return answer
