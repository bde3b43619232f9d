"""What /proc tells of processes: their use and their names."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Collection

from tensorhop.node.system.task_processes import all_pids, read, session_of, stat_fields

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class Process:
    pid: int
    state: str
    session: int
    #: With that of the children it has waited for.
    cpu_seconds: float
    memory: int


def describe(pid: int) -> Process | None:
    fields = stat_fields(pid)
    if not fields:
        return None
    seconds = sum(map(int, fields[11:15])) / _TICKS
    return Process(pid, fields[0].decode(), int(fields[3]), seconds, int(fields[21]) * _PAGE)


def birth(pid: int) -> str | None:
    """What tells a process from a later one with its id, or None if it has ended."""
    if os.path.isdir("/proc"):
        fields = stat_fields(pid)
        return fields[19].decode() if fields else None
    try:
        os.kill(pid, 0)
    except OSError:
        return None
    return ""


def name(pid: int) -> str:
    """The program's name, without the arguments, which may hold secrets."""
    return read(f"/proc/{pid}/comm").decode(errors="replace").strip()


def by_session(sessions: Collection[int]) -> dict[int, list[Process]]:
    found: dict[int, list[Process]] = {session: [] for session in sessions}
    for pid in all_pids():
        process = describe(pid) if session_of(pid) in found else None
        if process and process.session in found:
            found[process.session].append(process)
    return found


def is_running(pid: int, word: str) -> bool:
    """Whether the process exists with `word` in its command line, and so is not a stranger with a reused id."""
    if os.path.isdir("/proc"):
        # The command line is empty for a moment during an exec.
        command = read(f"/proc/{pid}/cmdline")
        return os.fsencode(word) in command if command else describe(pid) is not None
    from tensorhop.node.system import commands

    return word in commands.run(["ps", "-ww", "-o", "command=", "-p", str(pid)], quiet=True).out
