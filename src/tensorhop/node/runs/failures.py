"""Putting failures into words."""

from __future__ import annotations

import dataclasses
import signal
from typing import Sequence

from tensorhop import diagnosis
from tensorhop.core.plan import Plan
from tensorhop.core.state import NODE_LOST, PREEMPTED, TIME_LIMIT, Failure
from tensorhop.core.units import format_time
from tensorhop.node.protocol.messages import Exited

PORT_LOST = "port-in-use"
START_TIMEOUT = "start-timeout"
LAUNCH_FAILED = "launch-failed"
PREPARE_FAILED = "prepare-failed"
_NAMES_SHOWN = 12


def of_exit(plan: Plan, exited: Exited, host: str, peak_memory: int) -> Failure:
    task = exited.report.task
    if exited.report.frozen:
        return dataclasses.replace(frozen(task, host), log_tail=exited.log_tail)
    ending = diagnosis.Ending(
        task, exit_code=exited.code, verdict=None, peak_memory=peak_memory, memory_limit=plan.role(task).memory
    )
    finding = diagnosis.explain(exited.finding, ending)
    how = "was stopped after an error" if exited.interrupted else describe_exit(exited.code)
    return Failure(
        finding.cause,
        f"{task} on {host} {how}",
        detail=finding.summary,
        fix=finding.fix,
        evidence=finding.evidence,
        task=task,
        host=host,
        log_tail=exited.log_tail,
        curable=finding.curable,
        secondary=finding.secondary or (exited.interrupted and (finding.warning or finding.survived)),
        exit_code=None if exited.interrupted else exited.code,
    )


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def first(failures: Sequence[Failure]) -> Failure:
    """A peer can notice a fault, and exit, before the task that caused it does."""
    return next((failure for failure in failures if not failure.secondary), failures[0])


def frozen(task: str, host: str) -> Failure:
    fix = "Find what stopped the process, such as a debugger or a resource limit. `restarts` recovers from this."
    return Failure("hang", f"{task} on {host} was frozen", fix=fix, task=task, host=host)


def hung(task: str, host: str, idle: float) -> Failure:
    fix = "Each task's log ends with its Python stacks. If it was only slow, raise `hang_timeout`."
    return Failure("hang", f"{task} on {host} made no progress for {format_time(idle)}", fix=fix, task=task, host=host)


def terminated(task: str, host: str) -> Failure:
    fix = "Something other than tensorhop sent it SIGTERM, such as a shutdown. `restarts` recovers from this."
    return Failure("terminated", f"{task} on {host} was told to stop", fix=fix, task=task, host=host)


def lost(host: str, tasks: Sequence[str], silence: float | None) -> Failure:
    how = "lost its agent" if silence is None else f"was silent for {format_time(silence)}"
    fix = "Set `restarts` or `requeues` so that the run goes on by itself."
    return Failure(NODE_LOST, f"{host} {how}, with {_listed(tasks)}", fix=fix, task=tasks[0], host=host)


def stayed_away(host: str, tasks: Sequence[str], seconds: float) -> Failure:
    summary = f"{host} did not come back within {format_time(seconds)}, so {_listed(tasks)} could not restart"
    fix = "Set `requeues` to go on with other nodes. If the launcher is only slow, raise `heartbeat_timeout`."
    return Failure(NODE_LOST, summary, fix=fix, task=tasks[0], host=host, curable=False)


def world_broken(host: str, task: str) -> Failure:
    fix = "Slurm and aprun kill all ranks when one calls MPI_Abort. See the logs. `restarts` recovers from this."
    return Failure("mpi-abort", f"{task} on {host} was killed with its agent", fix=fix, task=task, host=host)


def port_lost(task: str, host: str) -> Failure:
    fix = "Give the site a range of `ports` that nothing else uses."
    return Failure(PORT_LOST, f"another program on {host} took the port of {task}", fix=fix, task=task, host=host)


def late(tasks: Sequence[str], seconds: float) -> Failure:
    fix = "See supervisor.log in the run folder for the launcher's words. If the site is slow, raise `start_timeout`."
    return Failure(START_TIMEOUT, f"{_listed(tasks)} did not start within {format_time(seconds)}", fix=fix)


def unlaunched(tasks: Sequence[str], reason: str, words: tuple[str, ...]) -> Failure:
    fix = "Check the site's `launcher`, and that every node has its `root` and `python`."
    return Failure(LAUNCH_FAILED, f"{_listed(tasks)} could not be started", detail=reason, fix=fix, log_tail=words)


def evicted(cause: str) -> Failure:
    summary, fix = {
        TIME_LIMIT: ("the time limit was reached", "Raise `time`, or set `requeues` to go on in a new allocation."),
        "host-out-of-memory": ("the job used more memory than it had asked for", "Raise the roles' `memory`."),
        PREEMPTED: ("the job was preempted", "Set `requeues` to go on in a new allocation."),
    }.get(cause, ("the allocation was lost", "Set `requeues` to go on in a new allocation."))
    return Failure(cause, summary, fix=fix)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
