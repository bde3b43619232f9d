"""The line between a task and its agent: a folder on the node's own disk.

The task appends JSON lines to one file, and the agent raises flags by creating others. Unlike a pipe or a signal,
files reach through containers, wrapper scripts and child processes.
"""

import contextlib
import json
import os
import sys

VARIABLE = "TENSORHOP_CHANNEL"
MESSAGES = "messages"
STOP = "stop"
TRAINING_ENDED = "training-ended"

_folder = os.environ.get(VARIABLE)


def send(**fields: object) -> None:
    if _folder is None:
        return
    # A full scratch disk should cost a progress figure, not the training.
    with contextlib.suppress(OSError), open(os.path.join(_folder, MESSAGES), "ab", buffering=0) as file:
        file.write(json.dumps(fields).encode() + b"\n")


def is_flagged(flag: str) -> bool:
    return _folder is not None and os.path.exists(os.path.join(_folder, flag))


def give_up(cause: str, summary: str, fix: str) -> None:
    """End this process in a way that no `except` can undo, and tell the agent why."""
    said = f"tensorhop: {summary}"
    send(finding={"cause": cause, "summary": summary, "evidence": [said], "fix": fix, "curable": False})
    sys.stdout.flush()
    print(said, file=sys.stderr, flush=True)
    os._exit(1)
