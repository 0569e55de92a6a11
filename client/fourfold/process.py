"""Sees every client through a fork, and through the end of the interpreter."""

import atexit
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable

import grpc

from fourfold import children
from fourfold.buffer import EXIT_SECONDS, Buffer

_lock = threading.RLock()
_buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
_forking: list[Buffer] = []
_forking_thread: int | None = None


def register(buffer: Buffer) -> None:
    with _lock:
        _buffers.add(buffer)


def _before_fork() -> None:
    """gRPC cannot be forked while it is at work, so channels close, and reopen when needed."""
    global _forking_thread
    if _forking_thread == threading.get_ident():  # This hook may be registered twice.
        return
    _lock.acquire()
    _forking_thread = threading.get_ident()
    for buffer in list(_buffers):
        buffer.connection.suspend()
        _forking.append(buffer)


def _after_fork_in_parent() -> None:
    global _forking_thread
    _forking_thread = None
    while _forking:
        _forking.pop().connection.resume()
    _lock.release()


def _after_fork_in_child() -> None:
    global _lock, _forking_thread
    _lock, _forking_thread = threading.RLock(), None
    children.after_fork()
    while _forking:
        buffer = _forking.pop()
        buffer.connection.reset()
        buffer.reset()


@atexit.register
def _close_all() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    with _lock:
        buffers = list(_buffers)
    for buffer in buffers:
        buffer.close(max(0.0, deadline - time.monotonic()))


def _watch_forks(**hooks: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@functools.cache
def on_channel_opened() -> grpc.Channel:
    """Runs once, when gRPC has started."""
    # With GRPC_ENABLE_FORK_SUPPORT=1, gRPC has just added a hook that halts its threads, and no
    # channel can close without them. The newest hook runs first, so ours is added again.
    # Only that one: a fork that is under way would run the others without it.
    _watch_forks(before=_before_fork)
    # When its last channel closes, gRPC shuts down in the background, under a lock that a child
    # would inherit locked. The cache keeps this channel, which never connects, to prevent that.
    return grpc.insecure_channel("localhost")


_watch_forks(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
