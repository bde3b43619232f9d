"""Which gradients are sent together, and in what order."""

from __future__ import annotations

from typing import Any, Sequence

_LEAST_PACK_BYTES, _PACK_BYTES = 512 << 10, 4 << 20


def packs(loads: Sequence[tuple[Any, int]]) -> list[list[int]]:
    """Each load has a kind and its bytes. Gives their indices in groups of one kind, from the last to the first.

    A large one goes alone. The first layers' groups are the smallest, since no work is left to do while they are sent.
    """
    found: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    before = 0
    for index, (kind, size) in enumerate(loads):
        limit = min(max(before, _LEAST_PACK_BYTES), _PACK_BYTES)
        before += size
        if size >= limit:
            found.append([index])
            continue
        pack, room = filling.get(kind, ([], 0))
        if room <= 0:
            pack, room = [], limit
            found.append(pack)
        pack.append(index)
        filling[kind] = pack, room - size
    return found[::-1]
