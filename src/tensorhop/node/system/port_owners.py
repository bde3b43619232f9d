"""Which processes listen on a port."""

from __future__ import annotations

import contextlib
import os
from typing import Collection, Iterator

from tensorhop.node.system import sockets
from tensorhop.node.system.task_processes import all_pids, members, read

_LISTENING = "0A"


def stranger_listens(port: int, session: int, folder: str) -> bool | None:
    """Whether a process that is not the task's listens on the port. None if nothing listens."""
    for uid, inode in _listeners(port):
        if uid != os.getuid():
            return True
        if find_socket(members([session], folder), inode):
            return False
        owners = [pid for pid in all_pids() if find_socket([pid], inode)]
        return bool(owners) and set(owners).isdisjoint(members([session], folder))
    return None


def _listeners(port: int) -> Iterator[tuple[int, int]]:
    """Each one's user and inode. Reading /proc's tables takes hundreds of times as long."""
    with contextlib.suppress(OSError):
        if sockets.can_tell():
            yield from ((each.uid, each.inode) for each in sockets.listeners() if each.port == port)
            return
    for table in ("tcp", "tcp6"):
        for line in read(f"/proc/net/{table}").decode().splitlines()[1:]:
            fields = line.split()
            if fields[3] == _LISTENING and fields[1].endswith(f":{port:04X}"):
                yield int(fields[7]), int(fields[9])


def find_socket(pids: Collection[int], inode: int) -> tuple[int, int] | None:
    """One of these processes that has the socket open, and its descriptor for it."""
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"socket:[{inode}]":
                        return pid, int(descriptor)
    return None
