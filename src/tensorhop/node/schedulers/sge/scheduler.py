"""Grid Engine on the site: submitting, its queues, the job that a shell is in, and its launcher."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from typing import Any, Mapping, Sequence

from tensorhop.core import files
from tensorhop.core.folder import RunFolder
from tensorhop.core.plan import Plan
from tensorhop.node.launchers import programs
from tensorhop.node.launchers.base import Command, Launcher, agent_command, is_this_host
from tensorhop.node.protocol.assignments import Seat
from tensorhop.node.runs import run_store
from tensorhop.node.schedulers.base import CurrentJob, NodeScheduler, Queue, Setting
from tensorhop.node.schedulers.sge import allocation, cluster, qstat
from tensorhop.node.system import commands, env_forwarding

# Grid Engine sends its warnings to every process of a job, and they would kill any that does not expect them.
_IGNORING_WARNINGS = ("bash", "-c", 'trap "" USR1 USR2; exec "$@"', "bash")
# An agent turns its output to the run's log. At a warning, qrsh kills a command that has closed the original.
# And if qrsh's own command dies of a signal, the whole job is deleted. So a shell stays between the two.
_UNDER_A_SHELL = ("bash", "-c", 'trap "" USR1 USR2; trap : TERM; "$@" || exit 1', "bash")


class SgeNode(NodeScheduler):
    allocation = allocation.SgeAllocation
    one_agent_per_host = True
    # SIGUSR1 announces a suspension, which is no reason to stop.
    warning_signals = (signal.SIGUSR2,)
    host_variables = (
        *("SGE_TASK_*", "SGE_O_*", "SGE_STD*", "SGE_HGR_*", "SGE_GPU", "SGE_JOB_*", "SGE_CWD_PATH", "SGE_BINDING"),
        *("JOB_ID", "JOB_NAME", "JOB_SCRIPT", "REQUEST", "REQNAME", "RESTARTED", "ENVIRONMENT", "TMP", "QRSH_*"),
        *("PE", "PE_HOSTFILE", "QUEUE", "NSLOTS", "NHOSTS", "NQUEUES"),
    )
    submit_folder_variable = "SGE_O_WORKDIR"
    programs = ("qsub", "qstat", "qdel", "qconf", "qalter", "qacct", "qrsh")
    setting_prefixes = ("SGE_",)
    module_names = ("sge", "uge", "gridengine")

    def is_installed(self) -> bool:
        """PBS has a qsub too, but no qconf beside it."""
        qsub = shutil.which("qsub")
        return qsub is not None and shutil.which("qconf", path=os.path.dirname(qsub)) is not None

    def queues(self) -> list[Queue]:
        gpus = cluster.gpu_resource(cluster.resources())
        instances = qstat.queue_instances(resource=gpus.name if gpus else None)
        found = []
        for name in dict.fromkeys(instance.queue for instance in instances):
            own = [instance for instance in instances if instance.queue == name]
            # Values for single hosts follow the queue's own.
            limit = qstat.parse_keys(qstat.ask("qconf", "-sq", name)).get("h_rt", "").partition(",")[0]
            # Grid Engine tells how many are free, not how many there are.
            counts = [int(float(each.amount)) for each in own if each.amount and each.amount[0].isdigit()]
            most = (str(max(1, *counts)),) if counts else ()
            found.append(Queue(name, False, "" if limit == "INFINITY" else limit, len(own), most))
        return found

    def settings(self) -> list[Setting]:
        known, names = cluster.resources(), cluster.environment_names()
        found = []
        if names:
            note = f"by default chosen for each job, among {', '.join(names)}"
            found.append(Setting("parallel_environment", names[0], note, active=False))
        if gpus := cluster.gpu_resource(known):
            found.append(Setting("gpu_resource", gpus.name, "what counts GPUs", active=False))
        memory = cluster.memory_resources(known)[0]
        return [*found, Setting("memory_resource", memory.name, "what `memory` is asked for with", active=False)]

    def is_inside_job(self) -> bool:
        return allocation.own_job() is not None

    def current_job(self, plan: Plan) -> CurrentJob:
        return allocation.current_job(plan)

    def launchers(self) -> Mapping[str, Launcher]:
        return {"qrsh": Launcher(_through_qrsh)}

    def granted_gpus(self, plan: Plan) -> str | None:
        return allocation.granted_gpus(plan.options.get("gpu_resource"))

    def start_process(self, plan: Plan, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return super().start_process(plan, [*_IGNORING_WARNINGS, *command], **options)


def _through_qrsh(plan: Plan, seats: Sequence[Seat], endpoint: str) -> list[Command]:
    """Agents as tasks of the job, which needs no login between its hosts."""
    found = []
    for seat in seats:
        # On this host the batch script may already count as the only task that the job may have here.
        prefix = [*_IGNORING_WARNINGS]
        if not is_this_host(plan, seat):
            # Without -noshell, the words are joined and the user's shell splits them anew.
            qrsh = [programs.require(plan, "qrsh").path, "-inherit", "-nostdin", "-noshell", seat.host or ""]
            prefix = [*qrsh, *_UNDER_A_SHELL]
        found.append(Command([seat], [*prefix, *agent_command(plan, [seat], endpoint, "join")]))
    return found


def submit(plans: list[Plan], script: str, awaited_runs: list[str]) -> commands.Result:
    """Run qsub on the script of one run or of an array. The job is held until the awaited runs' jobs have ended."""
    for plan in plans:
        env_forwarding.save(RunFolder(plan.folder), without=(*plan.secrets, *SgeNode.host_variables))
    awaited = list(filter(None, (_live_job(f"{plans[0].root}/runs/{run}") for run in awaited_runs)))
    hold = ["-hold_jid", ",".join(dict.fromkeys(awaited))] if awaited else []
    return commands.run(["qsub", "-terse", *hold, script], without=plans[0].secrets)


def _live_job(folder: str) -> str | None:
    """A job can wait only for a whole array. Whether the run succeeded is left to the supervisor to check."""
    other = run_store.read(folder)
    if not other or other.has_end or not other.submission or other.submission.outcome or other.plan.inside:
        return None
    return other.submission.scheduler_id.partition(".")[0]


def has_started(folder: str, queued: float) -> bool:
    """Whether a batch script has written to the run's log since that time."""
    log = RunFolder(folder).supervisor_log
    files.refresh(folder)
    files.refresh(log)
    return log.exists() and log.stat().st_mtime >= int(queued)
