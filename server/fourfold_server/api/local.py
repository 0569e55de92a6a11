"""The real server inside this process, for notebooks and tests."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from fourfold_server.api.server import Running, running
from fourfold_server.clock import Clock, SimulatedClock
from fourfold_server.settings import Settings


class LocalServer:
    """Runs from `with` to the end of the block, on free loopback ports.

    Without a `store`, it keeps its data in a temporary file. `clock` gives Unix seconds, so that a
    test can move time; the server takes its moves for time that has really passed. Other keywords
    are the fields of `Settings`.
    """

    address: str
    http_url: str

    def __init__(
        self,
        store: str | Path | None = None,
        *,
        clock: Callable[[], float] | Clock | None = None,
        **settings: Any,
    ) -> None:
        self._store = store
        self._clock = SimulatedClock(clock) if callable(clock) else clock or Clock()
        self._settings = {"listen": "127.0.0.1:0", "http": "127.0.0.1:0", **settings}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            store = self._store or Path(stack.enter_context(TemporaryDirectory()), "fourfold.db")
            settings = Settings(store=str(store), **self._settings)
            started, stop = Future[Running](), Future[None]()

            async def main() -> None:
                async with running(settings, self._clock) as server:
                    started.set_result(server)
                    await asyncio.wrap_future(stop)

            ended = asyncio.run_coroutine_threadsafe(main(), _shared_loop())
            either: list[Future[Any]] = [started, ended]
            wait(either, return_when=FIRST_COMPLETED)
            stack.callback(ended.result)
            stack.callback(stop.set_result, None)
            if not started.done():
                ended.result()
            self._running = started.result()
            self._cleanup = stack.pop_all()
        self.address, self.http_url = self._running.address, self._running.http_url
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run_upkeep(self) -> None:
        """Do now the roll-ups and expiry that are due, which otherwise happen within seconds."""
        self._running.service.upkeep.run()


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """gRPC polls for all of a process's servers in one place, and works best with one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fourfold-server", daemon=True).start()
    return loop
