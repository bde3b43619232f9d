"""Has glibc's malloc keep the memory that a step frees, for the next step.

By default it maps each large buffer anew. The page faults of that cost an exchange of gradients more than the network.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import platform
from typing import Iterator

# They work only together. By its name among GLIBC_TUNABLES: mallopt's number for the setting, and our value.
_SETTINGS = {
    "mmap_max": (-4, 0),
    "trim_threshold": (-1, (1 << 31) - 1),
    # A thread's heaps are of this size, and an empty one is unmapped unless the padding is as large.
    "top_pad": (-2, 64 << 20),
}
_ARENA_MAX = -8
_USUAL_MMAP_MAX = 65536


@functools.lru_cache(maxsize=None)
def keep_freed_memory() -> bool:
    """Call it before TensorFlow starts its threads. False if malloc stays as it is, as when the user has tuned it."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    names = [*_SETTINGS, "mmap_threshold"]
    is_tuned = any(f"MALLOC_{name.upper()}_" in os.environ or f"malloc.{name}=" in tunables for name in names)
    if is_tuned or platform.libc_ver()[0] != "glibc":
        return False
    for number, value in _SETTINGS.values():
        ctypes.CDLL(None).mallopt(number, value)
    # Each arena keeps a peak of its own. They spare threads a lock, for which those of one core seldom wait.
    has_arenas_set = "MALLOC_ARENA_MAX" in os.environ or "malloc.arena_max=" in tunables
    if os.environ.get("TF_NUM_INTRAOP_THREADS") == "1" and not has_arenas_set:
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)
    return True


@contextlib.contextmanager
def giving_back() -> Iterator[None]:
    """For rare work that needs more memory than a step: the large buffers that it adds are not kept."""
    if not keep_freed_memory():
        yield
        return
    number, ours = _SETTINGS["mmap_max"]
    ctypes.CDLL(None).mallopt(number, _USUAL_MMAP_MAX)
    try:
        yield
    finally:
        ctypes.CDLL(None).mallopt(number, ours)
