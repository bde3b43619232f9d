"""What the supervisor and its agents say to each other: one JSON object a line.

Starting tasks takes a round of three steps. Agents reserve ports, check that they reach each other, and then start the
tasks with the addresses of all. Answers carry their round's number, so that a late one is ignored.
"""

from __future__ import annotations

import binascii
import json
import zlib
from dataclasses import dataclass, field
from typing import Any

from tensorhop.core import serialization
from tensorhop.core.usage import HostUse, Profile, StepTime
from tensorhop.diagnosis import Finding


class Message:
    pass


# From the supervisor to an agent


@dataclass(frozen=True)
class Reserve(Message):
    round: int
    #: Each task's attempt.
    attempts: dict[str, int]
    #: Ports that tasks must have again.
    ports: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Check(Message):
    round: int
    #: Addresses by task.
    peers: dict[str, str]


@dataclass(frozen=True)
class Start(Message):
    round: int
    cluster: dict[str, list[str]]


ASK = "ask"
KILL = "kill"
DUMP = "dump"


@dataclass(frozen=True)
class Stop(Message):
    tasks: tuple[str, ...]
    #: ASK leaves time for a checkpoint, KILL a second, and DUMP first puts Python's stacks in the logs.
    how: str


@dataclass(frozen=True)
class TrainingEnded(Message):
    pass


@dataclass(frozen=True)
class Pulse(Message):
    pass


@dataclass(frozen=True)
class Goodbye(Message):
    #: Whether the run goes on, with a new agent in this one's place.
    replaced: bool = False


# From an agent to the supervisor


@dataclass(frozen=True)
class Hello(Message):
    #: The first and last of the seats that this agent's launch was for.
    seats: tuple[int, int]
    host: str
    address: str
    cpus: int = 1
    gpus: int = 0
    #: Whether it shares the supervisor's host, so that the address it connected from says nothing about the network.
    beside_supervisor: bool = False
    #: The address by which it reached the supervisor.
    route: str = ""
    #: All of its host's addresses.
    addresses: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report(Message):
    task: str
    attempt: int
    step: int | None = None
    checkpoint: int | None = None
    #: Those reported since the last report.
    metrics: dict[str, float] = field(default_factory=dict)
    log_size: int = 0
    cpu: float = 0.0
    memory: int = 0
    frozen: bool = False
    #: Another program took the task's port before the task could.
    port_lost: bool = False
    steps_per_second: float | None = None
    #: Counts up with work that takes no step, such as validation.
    chores: int = 0
    #: What the user should know, for the run's summary.
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    #: Whether it has trained a Keras model with no tie to the other workers.
    trains_alone: bool = False
    step_time: StepTime | None = None
    profile: Profile | None = None


@dataclass(frozen=True)
class Beat(Message):
    reports: tuple[Report, ...] = ()


@dataclass(frozen=True)
class Scored(Message):
    """Each report of the sweep's metric, as its step and its value. It is sent at once, as the trial may be stopped."""

    task: str
    attempt: int
    scores: tuple[tuple[int | None, float], ...]


@dataclass(frozen=True)
class Measured(Message):
    host: HostUse
    #: The GPUs of each running task, as in CUDA_VISIBLE_DEVICES.
    tasks: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Reserved(Message):
    round: int
    ports: dict[str, int]


@dataclass(frozen=True)
class Preparing(Message):
    """Said again and again in place of `Reserved`, for as long as the job's `prepare` is not done."""


@dataclass(frozen=True)
class Checked(Message):
    round: int


@dataclass(frozen=True)
class Refused(Message):
    round: int
    cause: str
    reason: str
    fix: str = ""
    log_tail: tuple[str, ...] = ()


@dataclass(frozen=True)
class Started(Message):
    task: str
    attempt: int
    pid: int
    gateway: str | None = None


@dataclass(frozen=True)
class Exited(Message):
    report: Report
    #: Negative for a signal.
    code: int
    #: Whether it had been asked to stop, by tensorhop or by the scheduler.
    interrupted: bool = False
    #: Whether it listened for a request to stop.
    listened: bool = False
    log_tail: tuple[str, ...] = ()
    finding: Finding | None = None


@dataclass(frozen=True)
class Terminated(Message):
    """The agent got SIGTERM, which is how a scheduler takes a node back."""


# From one agent to another, by way of the supervisor


@dataclass(frozen=True)
class WhoCalls(Message):
    """Asks the host that a connection comes from whether it is the user's."""

    number: int
    host: str
    port: int
    called_host: str
    called_port: int
    #: The asking agent's, which the supervisor fills in.
    seat: int = 0


@dataclass(frozen=True)
class CallerIs(Message):
    number: int
    is_own: bool
    seat: int = 0


# From a client to the supervisor


@dataclass(frozen=True)
class StopRun(Message):
    pass


@dataclass(frozen=True)
class RecordProfile(Message):
    """The supervisor passes it on to its agents."""

    request: str
    steps: int


_KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}


#: These are sent every second or so, and are not logged.
ROUTINE = (WhoCalls, CallerIs, Pulse, Beat, Scored, Measured, Preparing)
# What tasks printed may hold secrets, and the cluster's addresses grow with the job.
_UNLOGGED_FIELDS = ("log_tail", "finding", "cluster")
# Every agent is sent every task's address, which grows with the square of a job's size. So long messages are deflated.
_LONGEST_PLAIN = 4096


def describe(message: Message) -> str:
    """A message in one line, for the debug log."""
    fields = {name: value for name, value in vars(message).items() if name not in _UNLOGGED_FIELDS}
    if isinstance(message, Exited):
        report = fields.pop("report")
        fields = {"task": report.task, "attempt": report.attempt, "step": report.step, **fields}
    return " ".join([type(message).__name__, *(f"{name}={value}" for name, value in fields.items())])


def encode(message: Message) -> bytes:
    fields = json.dumps(serialization.dump(message), separators=(",", ":")).encode()
    if len(fields) > _LONGEST_PLAIN:
        fields = b'"%s"' % binascii.b2a_base64(zlib.compress(fields), newline=False)
    return b'["%s",%s]\n' % (type(message).__name__.encode(), fields)


def decode(line: bytes) -> Message:
    """Raises ValueError for anything that is not a message."""
    try:
        kind, fields = json.loads(line)
        if isinstance(fields, str):
            fields = json.loads(zlib.decompress(binascii.a2b_base64(fields)))
        message: Any = serialization.load(_KINDS[kind], fields)
    except (TypeError, KeyError, AttributeError, RecursionError, zlib.error) as error:
        raise ValueError(f"not a message: {line[:80]!r}") from error
    assert isinstance(message, Message)
    return message
