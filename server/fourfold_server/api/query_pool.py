"""The threads that answer queries, off the event loop so that they cannot hold up acks."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from fourfold_server import limits
from fourfold_server.cancellation import caller_gone
from fourfold_server.errors import OverLimit

_THREADS = 3


@dataclass
class _SharedAnswer:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    started: int = 0  # When the work on it began, by `time.perf_counter_ns`.
    value: Any = None


class QueryPool:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "fourfold-query")
        self._waiting = 0
        self._for_watchers = asyncio.Semaphore(_THREADS - 1)  # One is always left for the rest.
        self._shared = WeakValueDictionary[Hashable, _SharedAnswer]()

    async def run[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call the function on a thread, unless too many calls are waiting for one."""
        if self._waiting >= limits.QUERIES_WAITING:
            raise OverLimit(f"{limits.QUERIES_WAITING} queries are already waiting; try again")
        self._waiting += 1
        try:
            return await self._on_thread(function, *arguments)
        finally:
            self._waiting -= 1

    async def run_shared[T](
        self, key: Hashable, function: Callable[..., T], *arguments: object
    ) -> T:
        """Call the function on a thread for an open stream, which waits and is never refused.

        Callers with equal keys share one call, if it began after they asked.
        """
        asked, answer = time.perf_counter_ns(), self._shared.setdefault(key, _SharedAnswer())
        async with answer.lock:
            if answer.started <= asked:
                async with self._for_watchers:
                    started = time.perf_counter_ns()
                    answer.value = await self._on_thread(function, *arguments)
                    answer.started = started
            value: T = answer.value
            return value

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def _on_thread[T](self, function: Callable[..., T], *arguments: object) -> T:
        gone = threading.Event()

        def call() -> T:
            caller_gone.set(gone)
            return function(*arguments)

        try:
            return await asyncio.wrap_future(self._threads.submit(call))
        finally:
            gone.set()
