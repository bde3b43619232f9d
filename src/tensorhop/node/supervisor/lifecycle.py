"""One allocation of a run: taking over the record, supervising, and leaving the record for whatever comes next."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import resource
import signal
import time
from typing import Sequence

from tensorhop.node import records, seats, state
from tensorhop.node.allocations import allocation_for
from tensorhop.node.allocations.base import Allocation
from tensorhop.node.errors import TensorhopError
from tensorhop.node.folder import RunFolder
from tensorhop.node.pbs import sessions
from tensorhop.node.plan import Plan
from tensorhop.node.supervisor import failures
from tensorhop.node.supervisor.ledger import Ledger
from tensorhop.node.supervisor.machine import Machine
from tensorhop.node.supervisor.scribe import Scribe, Superseded
from tensorhop.node.supervisor.server import Server

_LONGEST_MARGIN = 300
_MARGIN_SHARE = 0.2
# For ending the tasks and asking for the next allocation, once the tasks have had their time.
_WINDING_UP = 30
_LAST_SAVE_TRIES = 10


def supervise(folder: RunFolder) -> int:
    """Returns 0 if the run has succeeded, and otherwise 1."""
    plan, previous = folder.read_plan(), folder.read_state()
    continuing = previous is not None and previous.submission == plan.submission
    if previous and continuing and previous.state in state.ENDED:
        return _exit_code(previous)
    if plan.inside:
        sessions.enlist(plan, os.getpid())  # it has left the session of the job's shell
    scribe, allocation = Scribe(folder, plan), allocation_for(plan)
    ledger = Ledger(plan, previous, scribe.fence, time.time())
    with contextlib.suppress(OSError):
        ledger.state.log_start = folder.supervisor_log.stat().st_size
    # From here on, an earlier supervisor that is still alive knows that it has been replaced.
    scribe.raise_fence(ledger.state.tasks[0].attempt + 1)
    log: Sequence[tuple[float, str]] = []
    with contextlib.suppress(Superseded):
        try:
            if previous and previous.supervisor:
                _account_for_loss(ledger, plan, previous, charged=continuing)
            if ledger.state.ended is None:
                log = _serve(folder, plan, ledger, allocation, scribe)
        except TensorhopError as error:
            ledger.close(state.FAILED, state.Failure(failures.LAUNCH_FAILED, str(error)), time.time())
        _leave(folder, ledger, allocation, scribe, log)
    return _exit_code(ledger.state)


def conclude(folder: RunFolder) -> int:
    """What the batch script does if the supervisor was killed: requeue the run, or record its end."""
    plan, previous = folder.read_plan(), folder.read_state()
    if previous and previous.submission == plan.submission and previous.supervisor is None:
        return _exit_code(previous)
    ledger, allocation = Ledger(plan, previous, folder.read_fence(), time.time()), allocation_for(plan)
    if previous:
        ledger.state.allocation, ledger.state.tasks = previous.allocation, previous.tasks
    verdict = state.CANCELLED if folder.stop_file.exists() else allocation.verdict()
    if verdict == state.CANCELLED:
        ledger.close(state.STOPPED, None, time.time())
    else:
        again = ledger.state.requeues < plan.policy.requeues
        ledger.state.requeues += again
        ledger.close(
            state.PENDING if again else state.FAILED, failures.evicted(verdict or state.NODE_LOST), time.time()
        )
    _leave(folder, ledger, allocation, Scribe(folder, plan), [])
    return 1


def _account_for_loss(ledger: Ledger, plan: Plan, previous: state.RunState, charged: bool) -> None:
    """The last supervisor vanished in mid-run. If it is the scheduler that brings the run back, that is a requeue."""
    failure = failures.evicted(state.NODE_LOST)
    ledger.end_attempt(failure.cause, failure, previous.updated)
    if charged and ledger.state.requeues >= plan.policy.requeues:
        ledger.close(state.FAILED, failure, time.time())
    elif charged:
        ledger.state.requeues += 1


def _serve(
    folder: RunFolder, plan: Plan, ledger: Ledger, allocation: Allocation, scribe: Scribe
) -> Sequence[tuple[float, str]]:
    _allow_many_connections()
    places = seats.assign(plan, allocation.nodes())
    machine = Machine(plan, places, ledger, queued=allocation.queued, stop_at=_stop_at(plan, allocation))
    server = Server(plan, places, machine, allocation, scribe, folder.key_file.read_bytes())
    asyncio.run(server.run())
    return server.log


def _stop_at(plan: Plan, allocation: Allocation) -> float | None:
    """Early enough for a checkpoint. No scheduler's own warning is needed, or punctual."""
    limits = [limit for limit in (allocation.seconds_left(), plan.policy.time) if limit is not None]
    if not allocation.queued or not limits:
        return None
    left = min(limits)
    needed = plan.policy.stop_timeout + _WINDING_UP if plan.policy.stop_timeout else 0
    margin = max(min(_LONGEST_MARGIN, left * _MARGIN_SHARE), min(needed, left / 2))
    return time.time() + left - margin


def _leave(
    folder: RunFolder, ledger: Ledger, allocation: Allocation, scribe: Scribe, log: Sequence[tuple[float, str]]
) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # requeueing sends one
    run = ledger.state
    if run.state == state.PENDING:
        _save(scribe, run, log)
        try:
            allocation.requeue()
            return
        except TensorhopError as error:
            cause = run.attempts[-1].failure if run.attempts else None
            failure = dataclasses.replace(cause or failures.evicted(state.NODE_LOST), detail=str(error))
            ledger.close(state.FAILED, dataclasses.replace(failure, fix="Go on with `tensorhop resume`."), time.time())
            log = []
    folder.erase_secrets()
    _save(scribe, run, log)
    allocation.release()


def _save(scribe: Scribe, run: state.RunState, log: Sequence[tuple[float, str]]) -> None:
    run.updated = time.time()
    for _ in range(_LAST_SAVE_TRIES):
        if scribe.save(records.dump(run), log, durable=True):
            return
        time.sleep(1)
    print(f"The run has {run.state}, but its record could not be written.")


def _allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _exit_code(run: state.RunState) -> int:
    return 0 if run.state == state.SUCCEEDED else 1
