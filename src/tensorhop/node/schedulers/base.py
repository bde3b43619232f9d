"""What a scheduler provides on the site. The defaults are right for machines that no scheduler hands out."""

from __future__ import annotations

import socket
import subprocess
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Mapping, Sequence

from tensorhop.core.folder import RunFolder
from tensorhop.core.plan import Plan
from tensorhop.node.protocol.assignments import Node

if TYPE_CHECKING:
    from tensorhop.diagnosis import Finding
    from tensorhop.node.launchers.base import Launcher
    from tensorhop.node.system.resources import Capacity


@dataclass(frozen=True)
class Queue:
    name: str
    is_default: bool = False
    time_limit: str = ""
    nodes: int = 0
    #: Of one node, as `gpus` is written in a job file.
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class Setting:
    """A line for a new site's entry."""

    key: str
    value: str
    note: str = ""
    #: With False it is written as a comment.
    active: bool = True


@dataclass(frozen=True)
class CurrentJob:
    """A job that the user already holds."""

    id: str
    capacities: dict[str, Capacity]


class Allocation:
    """A job as its supervisor sees it: which nodes it was granted, for how long, and why they are being taken back."""

    queued = False

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        #: What the user should know about the nodes that were granted. `nodes` adds to it, and the status shows it.
        self.notes: list[str] = []
        #: Whether the supervisor has had one of the scheduler's `warning_signals`.
        self.was_warned = False

    def nodes(self) -> list[Node]:
        return [Node(number, group.host) for number, group in enumerate(self.plan.groups)]

    def seconds_left(self) -> float | None:
        return None

    def verdict(self) -> str | None:
        """Why the job is being ended: cancelled, preempted, time-limit or node-failure. None if it is not."""
        return None

    def note_launcher_exit(self, code: int) -> None:
        """A command that started agents has ended, which may bear on a later `verdict`."""

    def requeue(self) -> None:
        """See to it that the batch script is entered again. Raises TensorhopError if it will not be."""

    def release(self) -> None:
        """The run has ended: give back whatever was held for its continuation."""


class NodeScheduler:
    """A scheduler's half on the site. It holds no state, and may use only the standard library of Python 3.8."""

    allocation: type[Allocation] = Allocation
    #: Whether a job sees only its own GPUs. Otherwise agents claim free ones, as they do on SSH hosts.
    isolates_gpus = True
    #: Whether groups that land on one host must share an agent, because they are given the same GPUs.
    one_agent_per_host = False
    #: Whether it suspends and signals only the sessions that `enlist` has told it of.
    tracks_sessions = False
    #: Signals besides SIGTERM with which it announces a job's end. The tasks are then asked to save their work.
    warning_signals: tuple[int, ...] = ()
    #: Patterns of variables that describe the job on one host, and so are not forwarded to the others.
    host_variables: tuple[str, ...] = ()
    #: The variable that names the folder from which a job was submitted. For a task, that is its copy of the code.
    submit_folder_variable: str | None = None
    #: Functions that a task's bash starts with, by the variable that exports each.
    task_functions: Mapping[str, str] = MappingProxyType({})

    # On a login node

    #: Its commands, the one that submits first. If a login lacks that, the site's modules and setup lines are tried.
    programs: tuple[str, ...] = ()
    #: How the variables that configure those commands begin.
    setting_prefixes: tuple[str, ...] = ()
    #: Words in the names of the modules that provide them.
    module_names: tuple[str, ...] = ()

    def is_installed(self) -> bool:
        """Whether this host can submit to it, for `site add`."""
        return False

    def queues(self) -> list[Queue]:
        """For `site add`. Raises TensorhopError with what the scheduler said instead."""
        return []

    def settings(self) -> list[Setting]:
        """More lines for `site add` to write, such as the scheduler's own keys."""
        return []

    def explain_silent_failure(self, folder: RunFolder) -> tuple[Finding, str | None] | None:
        """For `why`: the cause, and the host at fault, when a job has ended without so much as creating its log."""
        return None

    # Inside a job

    def is_inside_job(self) -> bool:
        """Whether this process runs in one of its jobs, for `--here` without `--on`."""
        return False

    def current_job(self, plan: Plan) -> CurrentJob:
        """The job that this process runs in, for `--here`. Raises InputError if there is none."""
        raise NotImplementedError

    def admit(self, folder: RunFolder, submission: int) -> bool:
        """Whether the job that has just started has any work. Only a batch script that runs `admit` asks."""
        return True

    def launchers(self) -> Mapping[str, Launcher]:
        """Its own launchers by name, and its own versions of the common ones."""
        return {}

    def host_name(self) -> str:
        """This host, as the scheduler names it."""
        return socket.gethostname()

    def granted_gpus(self, plan: Plan) -> str | None:
        """The job's GPUs on this host as in CUDA_VISIBLE_DEVICES, if the scheduler names them in another way."""
        return None

    def enlist(self, plan: Plan, pid: int) -> None:
        """Make the session of `pid` a part of the job."""

    def start_process(self, plan: Plan, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start a command in a session of its own that belongs to the job. The options are those of `Popen`."""
        return subprocess.Popen(command, start_new_session=True, **options)
