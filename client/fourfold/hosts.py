"""What gevent, uWSGI, uvicorn and an ending interpreter require of a library that has threads."""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

_SETTLE_SECONDS = 0.25  # The helper goes on while the host has channels of its own.

_main_hub: Any = None  # gevent's event loop on the main thread.


def uses_gevent() -> bool:
    """Whether gevent has turned this process's threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def remember_gevent_hub() -> None:
    """Notes the main event loop now, because a thread of gevent's pool has no way to find it."""
    global _main_hub
    if "gevent.monkey" in sys.modules and (hub := sys.modules["gevent"].get_hub()).main_hub:
        _main_hub = hub


def prepare_grpc() -> None:
    """Under gevent, makes gRPC wait in the hub's thread pool. Else it stops every greenlet."""
    if uses_gevent() and not _in_gevent_pool():
        _init_grpc_for_gevent()


@functools.cache
def _init_grpc_for_gevent() -> None:
    importlib.import_module("grpc.experimental.gevent").init_gevent()


def let_grpc_settle() -> None:
    """Waits for the helper that gRPC runs under gevent, which ends after the last channel closes.

    It ends under a native lock, and a child that inherits the lock can never open a channel.
    """
    if _init_grpc_for_gevent.cache_info().currsize and not _in_gevent_pool():
        sys.modules["grpc._cython.cygrpc"].g_gevent_pool.join(_SETTLE_SECONDS)


def in_main_greenlet() -> bool:
    """Whether this is gevent's first greenlet, which serves no request."""
    return uses_gevent() and sys.modules["gevent"].getcurrent().parent is None


def _in_gevent_pool() -> bool:
    return uses_gevent() and not sys.modules["gevent"].get_hub().main_hub


def in_uwsgi_master() -> bool:
    """Whether uWSGI will fork this process, which it does without Python's fork hooks."""
    uwsgi: Any = sys.modules.get("uwsgi")
    is_real = hasattr(uwsgi, "masterpid")
    return is_real and uwsgi.worker_id() == 0 and uwsgi.masterpid() in (0, os.getpid())


def start_thread(target: Callable[[], object], name: str) -> bool:
    """Runs `target` in the background. False if the host allows no new thread now."""
    # A worker that uWSGI forks while another thread holds the interpreter lock hangs for ever.
    if in_uwsgi_master() and threading.current_thread() is threading.main_thread():
        return False
    if uses_gevent() and _main_hub is not None:
        # A greenlet that began on a pool thread would run only while that thread waits.
        _main_hub.loop.run_callback_threadsafe(sys.modules["gevent"].spawn, target)
        return True
    try:
        threading.Thread(target=target, name=name, daemon=True).start()
    except RuntimeError:  # Out of threads, or the interpreter is shutting down.
        return False
    return True


def grpc_can_start_threads() -> bool:
    """Whether streams and futures work here. A blocking unary call needs no thread."""
    return not _in_gevent_pool() and start_thread(lambda: None, "fourfold-probe")


@functools.cache
def after_uvicorn_shutdown(server_class: Any, flush: Callable[[], None]) -> None:
    """Has uvicorn call `flush` as it stops. It then dies by the signal, with no atexit function."""
    import asyncio

    shutdown = server_class.shutdown

    @functools.wraps(shutdown)
    async def shutdown_and_flush(*arguments: Any, **keywords: Any) -> None:
        await shutdown(*arguments, **keywords)
        await asyncio.to_thread(flush)

    server_class.shutdown = shutdown_and_flush


class Ticket:
    """A right that only one process can take, among all that inherit it through a fork."""

    def __init__(self) -> None:
        self._pipe, writer = os.pipe()
        os.write(writer, b"1")
        os.close(writer)

    def take(self) -> bool:
        """True for the first process that calls this."""
        with os.fdopen(self._pipe, "rb", buffering=0) as pipe:
            return bool(pipe.read(1))
