"""The programs that run on a site. Only tensorhop starts them, so their arguments are plain and positional."""

from __future__ import annotations

import gc
import os
import sys

from tensorhop.core.errors import TensorhopError

TYPE_CHECKING = False  # Importing `typing` would double the time that a watchdog takes to start.
if TYPE_CHECKING:
    from typing import Callable

#: Tells the batch script that the supervisor did not get to record an end.
CRASHED = 70


def supervise(folder: str) -> int:
    from tensorhop.core.folder import RunFolder
    from tensorhop.node.runs import log_file
    from tensorhop.node.supervisor import lifecycle

    with log_file.writing(RunFolder(folder), "supervisor"):
        return lifecycle.supervise(RunFolder(folder))


def conclude(folder: str) -> int:
    from tensorhop.core.folder import RunFolder
    from tensorhop.node.runs import log_file
    from tensorhop.node.supervisor import lifecycle

    with log_file.writing(RunFolder(folder), "supervisor"):
        return lifecycle.conclude(RunFolder(folder))


def agent(folder: str, endpoint: str, seats: str, cpus: str = "") -> int:
    from tensorhop.core.folder import RunFolder
    from tensorhop.node.agent.agent import serve
    from tensorhop.node.runs import log_file

    if endpoint == "-":  # See `runs/standby.py`. It reads one line, and leaves the others to those that may replace it.
        with open(0, "rb", buffering=0, closefd=False) as pipe, open(os.devnull) as nothing:
            endpoint = pipe.readline().decode().strip()
            os.dup2(nothing.fileno(), 0)
        if not endpoint:
            return 0
    first, last = seats.split("-")
    with log_file.writing(RunFolder(folder), f"agent-{os.uname().nodename}"):
        return serve(RunFolder(folder), endpoint, (int(first), int(last)), int(cpus) if cpus else None)


def admit(folder: str, submission: str) -> int:
    from tensorhop.core.folder import RunFolder
    from tensorhop.node.runs import log_file
    from tensorhop.node.schedulers import node_scheduler

    run = RunFolder(folder)
    with log_file.writing(run, "supervisor"):
        return 0 if node_scheduler(run.read_plan().scheduler).admit(run, int(submission)) else 1


def join(folder: str, endpoint: str, seats: str, cpus: str = "") -> int:
    from tensorhop.core.folder import RunFolder
    from tensorhop.node.agent import node_entry

    node_entry.settle(RunFolder(folder))
    return agent(folder, endpoint, seats, cpus)


def rank(folder: str, endpoint: str, seats: str, cpus: str = "") -> int:
    from tensorhop.core.folder import RunFolder
    from tensorhop.node.agent import node_entry

    seat = node_entry.take_rank(RunFolder(folder), int(seats.partition("-")[0]))
    return agent(folder, endpoint, f"{seat}-{seat}", cpus)


def watchdog(scratch: str, patience: str, spared: str) -> int:
    from tensorhop.node.agent.watchdog_process import watch

    watch(scratch, float(patience), spared == "spared")
    return 0


def notify(folder: str) -> int:
    from tensorhop.core.folder import RunFolder
    from tensorhop.node.supervisor import notice_delivery

    notice_delivery.deliver(RunFolder(folder), sys.stdin.buffer.read())
    return 0


def examine() -> int:
    from tensorhop.node.features.doctor import examiner

    return examiner.examine()


_PROGRAMS: dict[str, Callable[..., int]] = {
    "supervise": supervise,
    "conclude": conclude,
    "admit": admit,
    "agent": agent,
    "join": join,
    "rank": rank,
    "watchdog": watchdog,
    "notify": notify,
    "examine": examine,
}


def main() -> None:
    program, *arguments = sys.argv[1:]
    try:
        sys.exit(_PROGRAMS[program](*arguments))
    except (TensorhopError, OSError) as error:
        import socket

        print(f"tensorhop's {program} on {socket.gethostname()}: {error}", file=sys.stderr)
    except Exception:
        import traceback

        traceback.print_exc()
    finally:
        gc.freeze()  # A run ends only when its programs have, and a last collection would only delay that.
    sys.exit(CRASHED)
