"""Sees every client through a fork, and through the end of the interpreter."""

import atexit
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

import grpc

from fourfold import children, hosts

if TYPE_CHECKING:
    from fourfold.buffer import Buffer

EXIT_SECONDS = 3.0  # Well within the time that process managers allow before they kill.
_FORK_SECONDS = 1.0  # Enough to connect and commit; in an outage, each such fork waits this long.

_lock = threading.RLock()
_buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()
_forking: list[Buffer] = []
_forking_thread: int | None = None
_pid = os.getpid()
_uses_gevent = False
_reset_locks: dict[int, threading.RLock] = {}  # By pid, since an inherited lock may be held.


def register(buffer: Buffer) -> None:
    """Has a client's buffer reset after a fork, and flushed at exit."""
    notice_changes()
    hosts.remember_gevent_hub()
    if uvicorn := sys.modules.get("uvicorn.server"):
        hosts.after_uvicorn_shutdown(uvicorn.Server, _flush_all)
    with _lock:
        _buffers.add(buffer)


def notice_changes() -> None:
    """Catches up with what no hook announces: a fork by uWSGI, and gevent's patching."""
    global _lock, _uses_gevent
    if (pid := os.getpid()) != _pid:
        with _reset_locks.setdefault(pid, threading.RLock()):
            if pid != _pid:
                _after_fork_in_child()
    if not _uses_gevent and hosts.uses_gevent():
        # As in a worker of `gunicorn --preload`. A lock made earlier cannot tell greenlets apart.
        _lock, _uses_gevent = threading.RLock(), True
        hosts.remember_gevent_hub()
        for buffer in list(_buffers):
            if not (buffer.has_started or buffer.connection.is_open):
                buffer.connection.reset()
                buffer.reset()


def _before_fork() -> None:
    """Closes every channel until the fork is over, since gRPC cannot be forked while at work."""
    global _forking_thread
    if _forking_thread == threading.get_ident():  # This hook may be registered twice.
        return
    notice_changes()
    if hosts.in_main_greenlet():  # gunicorn's master runs no other greenlet once it has forked.
        _flush_all(_FORK_SECONDS)
    _lock.acquire()
    _forking_thread = threading.get_ident()
    for buffer in list(_buffers):
        buffer.connection.suspend()
        _forking.append(buffer)
    hosts.let_grpc_settle()


def _after_fork_in_parent() -> None:
    global _forking_thread
    _forking_thread = None
    while _forking:
        _forking.pop().connection.resume()
    _lock.release()


def _after_fork_in_child() -> None:
    global _lock, _forking_thread, _pid
    _lock, _forking_thread = threading.RLock(), None
    _forking.clear()
    children.after_fork()
    for buffer in list(_buffers):
        buffer.connection.reset()
        buffer.reset()
    _pid = os.getpid()


def _flush_all(seconds: float = EXIT_SECONDS, close: bool = False) -> None:
    """Flushes or closes every client, within one time limit for all."""
    notice_changes()
    deadline = time.monotonic() + seconds
    with _lock:
        buffers = list(_buffers)
    for buffer in buffers:
        (buffer.close if close else buffer.flush)(max(0.0, deadline - time.monotonic()))


def _watch_forks(**hooks: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@functools.cache
def keep_grpc_running() -> grpc.Channel:
    """Starts gRPC, once, in a way that is safe to fork."""
    # When its last channel closes, gRPC shuts down in the background, under a lock that a child
    # would inherit locked. The cache keeps this channel, which never connects, to prevent that.
    channel = grpc.insecure_channel("localhost")
    # With GRPC_ENABLE_FORK_SUPPORT=1, gRPC has just added a hook that halts its threads, and no
    # channel can close without them. The newest hook runs first, so ours is added again.
    # Only that one: a fork that is under way would run the others without it.
    _watch_forks(before=_before_fork)
    return channel


atexit.register(_flush_all, close=True)
_watch_forks(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
