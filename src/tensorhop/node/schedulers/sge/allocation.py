"""Grid Engine, from inside a job. Many sites' nodes may not ask the master anything, so its answers are optional."""

from __future__ import annotations

import contextlib
import math
import os
import re
import socket
import time
from collections import Counter
from pathlib import Path

from tensorhop.core import hostlist, state
from tensorhop.core.errors import InputError, TensorhopError
from tensorhop.core.folder import RunFolder
from tensorhop.core.plan import Plan
from tensorhop.node.protocol.assignments import Node
from tensorhop.node.runs import run_store
from tensorhop.node.schedulers.base import Allocation, CurrentJob
from tensorhop.node.schedulers.sge import cluster, layout, qstat, time_limits
from tensorhop.node.system import commands, env_forwarding, resources
from tensorhop.node.system.resources import Capacity

#: A file in the run's folder, which tells the batch script to put the job back into the queue.
REQUEUE_FILE = "requeue"
_QUERY_TIMEOUT = 5
# For how many seconds the master is asked why it has warned the job. One answer may fail, or lag behind the warning.
_DELETION_PATIENCE = 1.5
# The job's clock starts a little before its folder on the node is written.
_CLOCK_SLACK = 30
# qrsh exits with more than this if Grid Engine saw its command die of a signal.
_SIGNALLED = 128
# For how many seconds qrsh may outlast its agent.
_QRSH_LAG = 10


def own_job() -> str | None:
    """The id of the job that this process runs in. JOB_ID alone is too common a name to go by."""
    if "JOB_ID" not in os.environ or "SGE_JOB_SPOOL_DIR" not in os.environ:
        return None
    element = os.environ.get("SGE_TASK_ID", "")
    return os.environ["JOB_ID"] + (f".{element}" if element.isdecimal() else "")


def granted_slots() -> Counter[str]:
    """The job's slots on each host. The host file has a line for each queue there."""
    if "PE_HOSTFILE" not in os.environ:
        return Counter({socket.gethostname(): int(os.environ.get("NSLOTS", 1))})
    try:
        listing = Path(os.environ["PE_HOSTFILE"]).read_text()
    except OSError as error:
        raise TensorhopError(f"Grid Engine's list of the job's hosts cannot be read: {error}") from None
    slots: Counter[str] = Counter()
    for host, count in re.findall(r"^(\S+) +([0-9]+)", listing, re.MULTILINE):
        slots[host] += int(count)
    return slots


def granted_gpus(resource: str | None) -> str | None:
    """The GPUs that Altair's Grid Engine or a site's prolog has named for the job, unless it has told CUDA as well."""
    named = os.environ.get(f"SGE_HGR_{resource}") or os.environ.get("SGE_GPU", "")
    if "CUDA_VISIBLE_DEVICES" in os.environ or not named:
        return None
    # Sites call them 0, gpu0 or by their UUIDs.
    ids = re.findall(r"(?:GPU|MIG)-[0-9a-f-]{36}|[0-9]+(?![^\s,])", named)
    visible = resources.visible_gpus()
    # Where a cgroup hides the others, the job's own are numbered from 0, whatever the site calls them.
    return ",".join([gpu.id for gpu in visible] if len(visible) == len(ids) else ids)


def current_job(plan: Plan) -> CurrentJob:
    """The job that this process runs in, and what it holds on each host."""
    job = own_job()
    if job is None:
        raise InputError(
            "--here works only inside a Grid Engine job, such as `qrsh`. Leave it out to submit a new job."
        )
    capacities = {}
    slots = granted_slots()
    for host, count in _held_gpus(job, plan.options.get("gpu_resource"), slots).items():
        capacities[host] = Capacity(slots[host], slots[host], ("",) * count, ("",) * count)
    return CurrentJob(job, capacities)


def _held_gpus(job: str, named: str | None, slots: Counter[str]) -> dict[str, int]:
    """By what the job asked for. Where that cannot be known, each host is taken to be like this one."""
    with contextlib.suppress(TensorhopError, ValueError):
        resource = cluster.gpu_resource(cluster.resources(), named)
        if resource and resource.is_consumable:
            amount = float(qstat.requests(job).get(resource.name, 0))
            # Three slots with 0.333333 each hold one.
            return {host: math.floor(amount * (slots[host] if resource.is_per_slot else 1) + 0.01) for host in slots}
    return dict.fromkeys(slots, len(resources.visible_gpus()))


class SgeAllocation(Allocation):
    queued = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._job = own_job() or ""
        self._limit, self._ends_at = math.inf, math.inf
        self._uses_qrsh = self._is_deleted = self._outlived_warning = False
        #: When the job was last seen not to be deleted, and when a command under qrsh first died of a signal.
        self._unmarked_at, self._task_died_at = -math.inf, math.inf
        self._successor: str | None = None
        env_forwarding.adopt(RunFolder(plan.folder))

    def nodes(self) -> list[Node]:
        slots = granted_slots()
        self._uses_qrsh = self.plan.launcher == "qrsh" and len(slots) > 1
        placed = layout.place(self.plan.groups, slots)
        advice = "A `parallel_environment` with a fixed number of slots on each host avoids this."
        if placed.short_of_slots:
            self.notes.append(
                f"Grid Engine spread the job's slots so that the tasks on {hostlist.fold(placed.short_of_slots)} "
                f"use more CPUs{' and GPUs' if self.plan.has_gpus else ''} than the job holds there. {advice}"
            )
        if placed.over_per_node:
            self.notes.append(
                f"Grid Engine granted so few hosts that {hostlist.fold(placed.over_per_node)} "
                f"got more tasks than `per_node`. {advice}"
            )
        return placed.nodes

    def seconds_left(self) -> float | None:
        queue, first_host = os.environ.get("QUEUE", ""), next(iter(granted_slots()))
        imposed = time_limits.of_job(self.plan.folder, self._job, queue, first_host, _QUERY_TIMEOUT)
        limit = min(filter(None, [self.plan.policy.time, imposed]), default=None)
        if limit is None:
            return None
        used = 0.0
        with contextlib.suppress(OSError):
            used = time.time() - Path(os.environ["SGE_JOB_SPOOL_DIR"], "config").stat().st_mtime
        left = limit - min(max(0.0, used), limit / 2)
        self._limit, self._ends_at = limit, time.time() + left
        return left

    def verdict(self) -> str | None:
        """The warning is the same for `qdel` and for every limit, so the job's state and the clock must tell."""
        left = self._ends_at - time.time()
        self._ask_for_state()
        is_at_limit = left < min(_CLOCK_SLACK, self._limit / 10)
        # The master itself deletes a job whose command under qrsh dies of a signal, or ends after a warning.
        is_masters_doing = self._uses_qrsh and (is_at_limit or self._outlived_warning or self._has_lost_task)
        if self._is_deleted and not is_masters_doing:
            return state.CANCELLED
        if not (self.was_warned or self._is_deleted):
            return None
        if self.plan.policy.requeues:
            # Now, since the notice may run out before the tasks have stopped. `requeue` reports a failure.
            with contextlib.suppress(TensorhopError):
                self._submit_successor()
        if self._has_lost_task and not (is_at_limit or self._outlived_warning):
            return state.NODE_LOST
        return state.PREEMPTED if _CLOCK_SLACK < left < math.inf else state.TIME_LIMIT

    def note_launcher_exit(self, code: int) -> None:
        if self._uses_qrsh and code > _SIGNALLED:
            self._task_died_at = min(self._task_died_at, time.monotonic())

    @property
    def _has_lost_task(self) -> bool:
        """`qdel` marks a job before it kills. So one that was unmarked at the loss of an agent was not deleted so."""
        return abs(self._task_died_at - self._unmarked_at) < _QRSH_LAG

    def _ask_for_state(self) -> None:
        """A `qdel` that is missed would bring the run back as a new job."""
        deadline, was_warned = time.monotonic() + _DELETION_PATIENCE, self.was_warned
        while True:
            is_answered = False
            with contextlib.suppress(TensorhopError):
                if any(job.id == self._job and job.is_deleted for job in qstat.jobs(_QUERY_TIMEOUT)):
                    self._is_deleted = True
                is_answered = True
            if self._is_deleted or not self.was_warned or time.monotonic() > deadline:
                break
            time.sleep(_DELETION_PATIENCE / 4)
        if is_answered and not self._is_deleted:
            self._unmarked_at = time.monotonic()
            self._outlived_warning |= was_warned

    def requeue(self) -> None:
        """By the script's exit code, which needs no word with the master. A job that is being ended cannot."""
        if self.was_warned or self._is_deleted or self._has_lost_task:
            self._submit_successor()
            return
        try:
            Path(self.plan.folder, REQUEUE_FILE).touch()
        except OSError as error:
            raise TensorhopError(f"The job could not be marked for a requeue: {error}") from None

    def release(self) -> None:
        if self._successor:
            commands.run(["qdel", self._successor], timeout=qstat.TIMEOUT)

    def _submit_successor(self) -> None:
        if self._successor:
            return
        script = str(RunFolder(self.plan.folder).script_file)
        answer = commands.run(["qsub", "-terse", "-hold_jid", self._job.partition(".")[0], script])
        job = qstat.parse_receipt(answer)
        if job is None:
            raise TensorhopError(
                f"Grid Engine is ending the job, and this node could not submit one: {answer.complaint}"
            )
        self._successor = job
        run_store.note_submission(self.plan.folder, state.Submission(self.plan.submission, job))
