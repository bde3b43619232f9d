"""Running other programs: a scheduler's commands, and tensorhop's own that must outlive their caller."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import subprocess
import time
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from tensorhop.core import debug_log

NOT_FOUND = 127
TIMED_OUT = 124

_TASK_VARIABLES = ("TF_CONFIG", "TENSORHOP_CHANNEL", "TENSORHOP_FENCE", "TENSORHOP_RUN")
_SHELLS = ("bash", "sh")
_log = debug_log.get_logger(__name__)
_added: ContextVar[Mapping[str, str] | None] = ContextVar("added", default=None)


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return self.err.strip() or self.out.strip() or f"exit code {self.code}"


@contextlib.contextmanager
def adding(variables: Mapping[str, str]) -> Iterator[None]:
    """Give more variables to the programs started inside. The process's own may serve other sites, so they stay."""
    token = _added.set(variables)
    try:
        yield
    finally:
        _added.reset(token)


def environment(without: Sequence[str] = (), keep: Sequence[str] = ()) -> dict[str, str]:
    """This process's environment, less a task's own variables and those in `without`, where PREFIX* is a pattern."""
    prefixes = tuple(name[:-1] for name in without if name.endswith("*"))
    names = {*without, *_TASK_VARIABLES}
    return {
        name: value
        for name, value in {**os.environ, **(_added.get() or {})}.items()
        if name in keep or not (name in names or name.startswith(prefixes))
    }


def run(
    command: Sequence[str],
    *,
    timeout: float | None = 60,
    without: Sequence[str] = (),
    keep: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> Result:
    """Run a command to its end, and log it unless it is a `quiet` one that is repeated all the time.

    A missing program and a timeout are results too, with the codes that a shell would give them.
    """
    variables = {**environment(without, keep), **(env or {})}
    if quiet or not _log.isEnabledFor(logging.DEBUG):
        return _run(command, timeout, variables)
    _log.debug("$ %s", describe(command))
    began = time.monotonic()
    result = _run(command, timeout, variables)
    program, seconds = os.path.basename(command[0]), time.monotonic() - began
    _log.debug("%s: exit %d after %.3f s%s", program, result.code, seconds, _excerpt(command, result))
    return result


def _run(command: Sequence[str], timeout: float | None, variables: Mapping[str, str]) -> Result:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, env=variables)
    except (FileNotFoundError, PermissionError):
        return Result(NOT_FOUND, "", f"{command[0]}: command not found")
    except subprocess.TimeoutExpired:
        return Result(TIMED_OUT, "", f"{command[0]} did not answer within {timeout:g} s")
    return Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))


def describe(command: Sequence[str]) -> str:
    """A command line for the log. A shell's script is left out, since it may hold the user's `setup` lines."""
    # Masked before they are quoted, which may change how a secret is spelt.
    words = [debug_log.mask(str(word)) for word in command]
    position = _script_position(command)
    if position:
        words[position] = "SCRIPT"
    return shlex.join(words)


def _script_position(command: Sequence[str]) -> int | None:
    """Which word is the script, if the command is like `bash -c SCRIPT`."""
    if os.path.basename(command[0]) not in _SHELLS:
        return None
    return next((position + 1 for position, word in enumerate(command[:-1]) if word in ("-c", "-lc")), None)


def _excerpt(command: Sequence[str], result: Result) -> str:
    """A command's complaint, or its first line of output. No more, since `qstat -f` lists a job's variables."""
    # A script may print anything, unless it only wraps the command in its arguments.
    position = _script_position(command)
    if position and not command[position].endswith('exec "$@"'):
        return ""
    if result.code != 0 and result.err.strip():
        return f": {result.err.strip()}"
    first, *others = result.out.strip().split("\n")
    if others:
        return f": {first} [and {len(others)} more lines]"
    return f": {first}" if first else ""


def detach(
    command: Sequence[str], log: Path, without: Sequence[str] = (), under: Sequence[str] = (), stdin: int | None = None
) -> int:
    """Start a process that belongs to no terminal and is nobody's child, and return its id.

    `under` is a program to start it through. It never sees the command, in which it might expand a `$`. The process
    has the name of the log's folder in its command line from the start, so that it can be recognised before its exec.
    """
    reading = "</dev/null" if stdin is None else f"<&{stdin} {stdin}<&-"
    spare = 4 if stdin == 3 else 3
    redirect = f"exec {spare}>&1 >>{shlex.quote(str(log))} 2>&1"
    script = f"{redirect}; {shlex.join(command)} {reading} {spare}>&- & echo $! >&{spare}"
    started = subprocess.run(
        [*under, "bash", "-s", log.parent.name],
        input=os.fsencode(script),
        stdout=subprocess.PIPE,
        cwd=log.parent,
        env=environment(without),
        start_new_session=True,
        pass_fds=() if stdin is None else (stdin,),
        check=True,
    )
    pid = int(started.stdout.split()[-1])
    _log.debug("$ %s & (process %d)", describe(command), pid)
    return pid
