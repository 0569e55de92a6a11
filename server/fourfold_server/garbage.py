"""Keeps Python's garbage collector from slowing down work that makes many lasting objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 1 << 30


@contextmanager
def full_collections_put_off() -> Iterator[None]:
    """Put off the passes over all objects. Young ones are still collected.

    A scrape or a report of many slices can add a million objects to the caches, and those would be
    gone through again and again as they grow. That takes as long as the work itself.
    """
    young, middle, old = gc.get_threshold()
    if old == _NEVER:  # The block that put them off also ends that, so overlaps cannot prolong it.
        yield
        return
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
