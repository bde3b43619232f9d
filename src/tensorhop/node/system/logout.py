"""Hosts whose logind kills a login's processes when the login ends (KillUserProcesses)."""

from __future__ import annotations

import getpass
import os
import re
from pathlib import Path
from typing import Sequence

from tensorhop.core.files import read_text
from tensorhop.node.system import commands

DANGER = "systemd kills your runs once you have logged out (KillUserProcesses)"
FIX = "Run `loginctl enable-linger` there once, or ask the host's owner to."
# The user's own systemd lasts as long as any of their logins, or for good if they may linger.
_OUTSIDE_LOGIN = ("systemd-run", "--user", "--scope", "--quiet")


def detach(command: Sequence[str], log: Path, without: Sequence[str] = (), stdin: int | None = None) -> int:
    """`commands.detach`, for a process that must outlive this login."""
    under = _OUTSIDE_LOGIN if _kills_this_login() and _can_leave() else ()
    return commands.detach(command, log, without, under, stdin)


def ends_runs() -> bool:
    """Whether what `detach` starts here is killed all the same, at the user's last logout if not before."""
    return _kills_this_login() and not (
        _loginctl("show-user", str(os.getuid())).get("Linger") == "yes" and _can_leave()
    )


def _can_leave() -> bool:
    return commands.run([*_OUTSIDE_LOGIN, "true"], timeout=10).code == 0


def _kills_this_login() -> bool:
    if not re.search(r"/session-\w+\.scope$", read_text("/proc/self/cgroup"), re.MULTILINE):
        return False
    settings, user = _loginctl("show-session"), getpass.getuser()  # without a name, it shows logind's own
    if user in settings.get("KillExcludeUsers", "root").split():
        return False
    only = settings.get("KillOnlyUsers", "").split()
    return user in only if only else settings.get("KillUserProcesses") == "yes"


def _loginctl(*arguments: str) -> dict[str, str]:
    lines = commands.run(["loginctl", *arguments], timeout=10).out.splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}
