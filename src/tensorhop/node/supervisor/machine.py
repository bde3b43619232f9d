"""The supervisor's decisions: events go in and actions come out, with no I/O and no clock.

An event only updates what is known. `_advance` then does whatever has become possible, so the order in which events
arrive matters as little as it can.
"""

from __future__ import annotations

import dataclasses
import enum
from typing import Iterable, Sequence

from tensorhop.core.plan import Plan, role_of
from tensorhop.core.state import (
    CANCELLED,
    FAILED,
    PENDING,
    PREPARATION,
    RUNNING,
    STOPPED,
    SUCCEEDED,
    TIME_LIMIT,
    Failure,
    RunState,
    State,
)
from tensorhop.core.units import format_time
from tensorhop.node.protocol import messages
from tensorhop.node.protocol.assignments import Seat
from tensorhop.node.protocol.messages import ASK, DUMP, KILL
from tensorhop.node.runs import failures
from tensorhop.node.supervisor import events, rungs
from tensorhop.node.supervisor.agents import AgentTable
from tensorhop.node.supervisor.events import Action, Event, Now
from tensorhop.node.supervisor.hang_detector import HangDetector
from tensorhop.node.supervisor.rendezvous import Rendezvous
from tensorhop.node.supervisor.retry_budget import Remedy, RetryBudget
from tensorhop.node.supervisor.starter import Starter
from tensorhop.node.supervisor.state_tracker import RunStateTracker
from tensorhop.node.supervisor.tasks import TaskTable

# A scheduler that ends a job signals its nodes one by one, and may not say so when asked.
_SIGNAL_SPREAD = 5


class Phase(enum.Enum):
    HELD = "waiting for another run"
    TRAINING = "starting or training"
    HALTING = "stopping the main tasks, to then decide what follows"
    EVALUATING = "training is over, and the evaluator is not"
    CLOSING = "stopping all tasks"
    FINISHED = "finished"


class Machine:
    """The state machine of one allocation. `handle` takes one event and returns the actions that follow from it."""

    def __init__(
        self, plan: Plan, seats: Sequence[Seat], tracker: RunStateTracker, *, queued: bool, stop_at: float | None
    ):
        """`queued` says that a requeue goes through a scheduler's queue; otherwise it is a restart in place.

        `stop_at` is the time at which to ask the tasks to stop, ahead of the allocation's time limit.
        """
        self.phase = Phase.HELD
        self.agent_table = AgentTable(plan, seats)
        self._plan, self._policy, self._tracker = plan, plan.policy, tracker
        self._queued, self._stop_at = queued, stop_at
        self._task_table, self._budget = TaskTable(plan), RetryBudget(plan.policy, tracker.state)
        self._starter = Starter(plan, self.agent_table, self._task_table, tracker)
        self._now = Now(0, 0)
        self._actions: list[Action] = []
        self._unfinished: set[str] = set()
        self._hang_detector: HangDetector | None = None
        self._faults: list[Failure] = []
        #: Tasks that a SIGTERM from elsewhere has ended, until it is known whether the whole job is being ended.
        self._terminated: set[str] = set()
        self._eviction: str | None = None
        self._query_pending = self._signalled = self._host_was_silent = False
        self._grace_ends = 0.0
        #: Until when the supervisor's own signal may still follow one that reached another part of the job.
        self._signal_due = float("-inf")
        self._ending: tuple[State, Failure | None] = (STOPPED, None)

    @property
    def state(self) -> RunState:
        return self._tracker.state

    def handle(self, event: Event, now: Now) -> list[Action]:
        self._now, self._actions = now, []
        if self.phase is not Phase.FINISHED:
            self._on_event(event)
            self._advance()
        return self._actions

    # Events

    def _on_event(self, event: Event) -> None:
        if isinstance(event, events.Tick):
            self._check_timeouts()
        elif isinstance(event, events.Continued):
            self._log(f"continued after being suspended for {format_time(event.seconds)}")
            if self._stop_at is not None:
                self._stop_at += event.seconds
        elif isinstance(event, events.AgentMessage) and event.seat in self.agent_table.present:
            self.agent_table.last_heard[event.seat] = self._now.awake
            self._on_message(event.seat, event.message)
        elif isinstance(event, events.Joined):
            self.agent_table.join(event.seat, event.hello, self._now.awake)
            self._starter.launched.discard(event.seat)
            if self.phase is Phase.EVALUATING:
                self._send([event.seat], messages.TrainingEnded())
        elif isinstance(event, events.Left) and event.seat in self.agent_table.present:
            self._on_agent_lost(event.seat, silence=None)
        elif isinstance(event, events.LaunchFailed):
            stranded = self.agent_table.tasks_on(
                self._starter.launched.intersection(event.seats), self._task_table.wanted
            )
            self._starter.launched.difference_update(event.seats)
            if stranded:
                self._cannot_start(stranded, failures.unlaunched(stranded, event.reason, event.words))
        elif isinstance(event, events.DependencyResolved) and self.phase is Phase.HELD:
            self.phase, self.state.inputs = Phase.TRAINING, event.inputs
            if not self._queued and self._policy.time:
                self._stop_at = self._now.wall + self._policy.time
            if event.obstacle:
                self._close(FAILED, event.obstacle)
        elif isinstance(event, events.StopRequested):
            self._evict(CANCELLED)
        elif isinstance(event, events.Outranked):
            self._stop_early(event.reason)
        elif isinstance(event, events.Signalled):
            self._signalled = True
            self._query_end_reason()
        elif isinstance(event, events.EndReason):
            self._query_pending = False
            if event.cause or self._signalled:
                self._evict(event.cause or CANCELLED)

    def _on_message(self, seat: int, message: messages.Message) -> None:
        if isinstance(message, messages.Beat):
            for report in message.reports:
                if self._is_current(seat, report.task, report.attempt):
                    self._on_report(report)
        elif isinstance(message, messages.Scored):
            if self._is_current(seat, message.task, message.attempt) and not self.state.stopped_early:
                self._actions += rungs.count_reports(self._plan, self.state, message)
        elif isinstance(message, messages.Measured):
            self._tracker.note_use(self.agent_table.host(seat), message)
        elif isinstance(message, messages.Started) and self._is_current(seat, message.task, message.attempt):
            task = self._tracker.tasks[message.task]
            task.state, task.pid, task.gateway = RUNNING, message.pid, message.gateway
        elif isinstance(message, messages.Exited):
            if self._is_current(seat, message.report.task, message.report.attempt):
                self._on_exit(message)
        elif isinstance(message, messages.Terminated):
            self._on_outside_signal()
        elif self._starter.round:
            self._on_rendezvous_message(self._starter.round, seat, message)

    def _on_rendezvous_message(self, current: Rendezvous, seat: int, message: messages.Message) -> None:
        if isinstance(message, (messages.Reserved, messages.Checked)) and message.round == current.number:
            self._actions += current.on_answer(seat, message)
        elif isinstance(message, messages.Refused) and message.round == current.number:
            host, tasks = self.agent_table.host(seat), current.seats[seat]
            refusal = Failure(message.cause, f"{host}: {message.reason}", fix=message.fix, host=host)
            curable = message.cause in (failures.PORT_LOST, failures.PREPARE_FAILED)
            self._cannot_start(tasks, dataclasses.replace(refusal, curable=curable, log_tail=message.log_tail))
        elif isinstance(message, messages.Preparing) and seat in current.awaited:
            self._starter.waiting_since, self.state.waiting_for = self._now.awake, PREPARATION

    def _is_current(self, seat: int, task: str, attempt: int) -> bool:
        """Whether a message is about the task's live attempt, and not a late one from an earlier attempt or agent."""
        return (
            task in self._task_table.live
            and self.agent_table.seat_of[task] == seat
            and self._tracker.tasks[task].attempt == attempt
        )

    def _on_report(self, report: messages.Report) -> None:
        self._tracker.note_report(report)
        if (
            report.task in self._task_table.main
            and self._hang_detector
            and report.task not in self._task_table.stop_requests
        ):
            self._hang_detector.note(report, self._now.awake)
            if report.port_lost:
                self._halt(failures.port_lost(report.task, self.agent_table.host_of(report.task)), KILL)

    def _on_exit(self, exited: messages.Exited) -> None:
        """Classify a task's exit: success, failure, a SIGTERM from outside, or a stop that was requested."""
        task = exited.report.task
        was_asked_to_stop = task in self._task_table.stop_requests
        self._on_report(exited.report)
        host, peak = self.agent_table.host_of(task), self._tracker.tasks[task].peak_memory
        blamed = next((fault for fault in self._faults if fault.task == task), None)
        if blamed:
            self._faults[self._faults.index(blamed)] = dataclasses.replace(blamed, log_tail=exited.log_tail)
        if not exited.interrupted and exited.code == 0:
            self._end_task(task, SUCCEEDED, 0)
            self._unfinished.discard(task)
        elif not exited.interrupted:
            self._end_task(task, FAILED, exited.code)
            self._fail(task, failures.of_exit(self._plan, exited, host, peak))
        elif not was_asked_to_stop:
            self._end_task(task, FAILED, exited.code)
            self._terminated.add(task)
            self._on_outside_signal()
            if task in self._task_table.main:
                self._fail(task, failures.terminated(task, host), ASK if exited.listened else KILL)
        else:
            self._end_task(task, FAILED if blamed else STOPPED, exited.code)
            # A task that was stopped after another's failure may turn out to have caused it.
            has_own_fault = exited.finding or exited.report.frozen
            if task in self._task_table.main and self._faults and not blamed and has_own_fault:
                self._faults.append(failures.of_exit(self._plan, exited, host, peak))

    def _on_outside_signal(self) -> None:
        self._query_end_reason()
        if self._queued:
            self._signal_due = self._now.awake + _SIGNAL_SPREAD

    @property
    def _awaits_end_reason(self) -> bool:
        """Whether it may yet turn out that the scheduler is ending the whole job."""
        return self._query_pending or (self._eviction is None and self._now.awake < self._signal_due)

    def _resolve_terminated(self) -> None:
        """Decide about the tasks that an outside SIGTERM ended, now that the scheduler has given its reason."""
        tasks, self._terminated = sorted(self._terminated - self._task_table.live), set()
        for task in tasks:
            if self._eviction:
                self._tracker.tasks[task].state = STOPPED
            elif task not in self._task_table.main:
                self._fail_side(task, failures.terminated(task, self.agent_table.host_of(task)))

    def _end_task(self, task: str, outcome: State, code: int | None) -> None:
        self._task_table.end(task)
        self._tracker.end_task(task, outcome, code)
        if self._hang_detector:
            self._hang_detector.forget(task, self._now.awake)

    def _on_agent_lost(self, seat: int, silence: float | None) -> None:
        """End a lost agent's tasks. `silence` is for how long it was silent, or None if its connection closed."""
        host, tasks = self.agent_table.host(seat), self.agent_table.tasks_on([seat], self._task_table.live)
        starting = self._starter.round.seats.get(seat, []) if self._starter.round else []
        if self._plan.mpi:  # a rank cannot be launched again alone
            starting = starting or self.agent_table.tasks_on([seat], self._task_table.wanted & self._task_table.main)
        self._log(f"lost the agent on {host}")
        self.agent_table.leave(seat)
        for task in tasks:
            self._end_task(task, STOPPED if self.phase is Phase.CLOSING else FAILED, None)
        if starting:
            self._starter.round = None
        main = [task for task in [*tasks, *starting] if task in self._task_table.main]
        if main and self.phase in (Phase.TRAINING, Phase.HALTING):
            self._host_was_silent |= silence is not None
            self._query_end_reason()
            aborted = self._plan.mpi and silence is None
            self._halt(failures.world_broken(host, main[0]) if aborted else failures.lost(host, main, silence), KILL)
        side = set(tasks) - self._task_table.main
        if side and self.phase is Phase.TRAINING:
            self._query_end_reason()
        for task in side:
            self._fail(task, failures.lost(host, [task], silence))

    def _check_timeouts(self) -> None:
        now = self._now.awake
        for seat, last_heard in list(self.agent_table.last_heard.items()):
            if now - last_heard > self._policy.heartbeat_timeout:
                self._actions.append(events.Drop(seat))
                self._on_agent_lost(seat, silence=now - last_heard)
        for seat, tasks in self.agent_table.by_seat(self._task_table.unkillable(now)).items():
            self._add_note(f"{self.agent_table.host(seat)} was given up, as {tasks[0]} could not be killed.")
            self._actions.append(events.Drop(seat))
            self._on_agent_lost(seat, silence=self._task_table.kill_timeout)
        if self._stop_at is not None and self._now.wall >= self._stop_at:
            self._stop_at = None
            self._evict(TIME_LIMIT)
        if self.phase is Phase.EVALUATING and now > self._grace_ends:
            self._add_note(f"The evaluator was stopped {format_time(self._policy.grace)} after training; see `grace`.")
            self._close(SUCCEEDED, how=ASK)
        if self.phase in (Phase.TRAINING, Phase.EVALUATING) and (late := self._starter.late(now)):
            self._cannot_start(*late)
        if self.phase is Phase.TRAINING and self._hang_detector:
            self._check_progress(self._hang_detector)

    def _check_progress(self, hang_detector: HangDetector) -> None:
        """Halt or restart what is frozen or hung, with a dump of its stacks."""
        frozen, hung = hang_detector.frozen(self._now.awake), hang_detector.hung(self._now.awake)
        if frozen and self._can_restart_alone(frozen):
            hang_detector.forget(frozen, self._now.awake)
            self._stop([frozen], DUMP)
            self._fail(frozen, failures.frozen(frozen, self.agent_table.host_of(frozen)))
        elif frozen:
            self._halt(failures.frozen(frozen, self.agent_table.host_of(frozen)), DUMP)
        elif hung and self._task_table.live_main:
            slowest, idle_seconds = hung
            suspects = (self._task_table.live & self._task_table.awaited) or self._task_table.live
            task = slowest or min(suspects)
            self._halt(failures.hung(task, self.agent_table.host_of(task), idle_seconds), DUMP)

    # Failures

    def _fail(self, task: str, failure: Failure, how: str = KILL) -> None:
        """Handle a task's failure: restart it alone where that is possible, and otherwise halt training."""
        if task not in self._task_table.main:
            self._fail_side(task, failure)
        elif how == KILL and failure.curable and self._can_restart_alone(task):
            self._budget.spend_restart()
            self._add_note(f"{failure.summary}, and was restarted alone.")
            self._task_table.wanted.add(task)
        else:
            self._halt(failure, how)

    def _can_restart_alone(self, task: str) -> bool:
        replaceable = self._plan.coordinated and role_of(task) == "worker" and not self._plan.mpi
        return replaceable and self.phase is Phase.TRAINING and self._budget.has_restart

    def _fail_side(self, task: str, failure: Failure) -> None:
        """Restart a failed evaluator or TensorBoard while it has restarts left. Training is not disturbed."""
        if self.phase is Phase.CLOSING or self._eviction:
            return
        again = failure.curable and self._budget.spend_on_side_task(task)
        self._add_note(f"{failure.summary}, and was {'restarted' if again else 'not restarted'}. Training went on.")
        if again:
            self._task_table.wanted.add(task)

    def _cannot_start(self, tasks: Sequence[str], failure: Failure) -> None:
        """Halt training if main tasks or the first attempt cannot start. Later, side tasks are only given up."""
        self._starter.round = self._starter.waiting_since = None
        if self.phase not in (Phase.TRAINING, Phase.EVALUATING):
            return
        if self._starter.cluster is None or self._task_table.main.intersection(tasks):
            self._query_end_reason()
            self._halt(failure, KILL)
            return
        self._add_note(f"{failure.summary}. Training went on.")
        self._task_table.wanted.difference_update(tasks)

    def _halt(self, failure: Failure | None, how: str) -> None:
        """Stop the main tasks. `_decide` follows when all have exited, since only then is the first cause known."""
        if self.phase not in (Phase.TRAINING, Phase.HALTING):
            return
        if failure:
            self._log(failure.summary)
            self._faults.append(failure)
        if self.phase is Phase.HALTING and how == KILL and len(self._faults) > 1:
            return
        self.phase, self._starter.round = Phase.HALTING, None
        # Parameter servers must outlive the chief's last checkpoint.
        self._stop(self._task_table.awaited if how == ASK else self._task_table.main, how)
        if failure and not self._budget.has_restart and failure.cause != failures.PORT_LOST:
            self._stop(self._task_table.live - self._task_table.main, KILL if how == DUMP else how)

    def _evict(self, cause: str) -> None:
        """Give up the allocation, because of `stop`, a time limit, preemption or a lost node."""
        if self._eviction == CANCELLED:  # each poll of the folder finds the stop file again
            return
        self._eviction = cause
        self.state.eviction = None if cause == CANCELLED else cause
        if self.phase is Phase.EVALUATING and cause != CANCELLED:
            self._add_note(f"The evaluator was cut short: {failures.evicted(cause).summary}.")
            self._close(SUCCEEDED, how=ASK)
        elif self.phase in (Phase.HELD, Phase.EVALUATING) or (cause == CANCELLED and self._is_requeueing):
            if cause == CANCELLED:
                self._close(STOPPED)
            else:
                self._close(FAILED, failures.evicted(cause))
        elif self.phase is not Phase.CLOSING:
            self._log(f"asking the tasks to stop: {cause}")
            self._halt(None, ASK)

    def _stop_early(self, reason: str) -> None:
        """Stop a hopeless trial, unless it has finished, has failed or is being stopped anyway."""
        is_being_evicted = self.phase is Phase.HALTING and self._eviction not in (None, CANCELLED)
        if self.phase is Phase.TRAINING or is_being_evicted:
            self._add_note(f"The sweep asked it to stop: {reason}.")
            self.state.stopped_early = True
            self._evict(CANCELLED)

    @property
    def _is_requeueing(self) -> bool:
        return self.phase is Phase.CLOSING and self._ending[0] == PENDING

    def _decide(self) -> None:
        """Once the main tasks have halted, choose between a restart, a requeue and the run's end."""
        eviction, faults, host_was_silent = self._eviction, self._faults, self._host_was_silent
        self._faults, self._host_was_silent = [], False
        if self.state.stopped_early and not self._unfinished and self._hang_detector:  # it finished before it heard
            self.state.stopped_early, self._eviction = False, None
            self._end_training()
            return
        if eviction == CANCELLED:
            self._close(STOPPED)
            return
        failure = failures.evicted(eviction) if eviction else failures.first(faults)
        remedy = self._budget.spend_on(failure, evicted=eviction is not None, host_was_silent=host_was_silent)
        if remedy is Remedy.RESTART:
            self._restart(failure)
        elif remedy is Remedy.REQUEUE:
            self._requeue(failure)
        else:
            self._close(FAILED, failure)

    def _restart(self, failure: Failure) -> None:
        self._tracker.end_attempt(failure.cause, failure, self._now.wall)
        self.phase = Phase.TRAINING
        self._hang_detector = self._starter.waiting_since = None
        self._task_table.wanted |= self._task_table.main
        if self._plan.mpi:
            self._actions.append(self._starter.stop_mpi_world())
        stopped = (name for name, task in self._tracker.tasks.items() if task.state == STOPPED)
        self._task_table.wanted.update(stopped, self._task_table.stop_requests)

    def _requeue(self, failure: Failure) -> None:
        if self._queued:
            self._close(PENDING, failure)
            return
        if self._plan.notify:
            self._actions.append(events.Requeued(failure))
        self.state.allocation += 1
        self._eviction = self.state.eviction = None
        self._stop_at = self._now.wall + self._policy.time if self._policy.time else None
        self._restart(failure)

    def _close(self, outcome: State, failure: Failure | None = None, how: str = KILL) -> None:
        """Stop all tasks. The allocation ends with this outcome once they have exited."""
        self.phase = Phase.CLOSING
        self._ending = (outcome, failure)
        self._starter.round = None
        self._stop(self._task_table.live, how)

    # Moving to the next phase

    def _advance(self) -> None:
        if self._terminated and not self._awaits_end_reason:
            self._resolve_terminated()
        if self.phase is Phase.TRAINING and self._hang_detector and not self._unfinished:
            self._end_training()
        if self.phase is Phase.HALTING and self._task_table.live.isdisjoint(self._task_table.awaited):
            self._stop(self._task_table.main, KILL)
            if not self._task_table.live_main and not self._awaits_end_reason:
                self._decide()
        if self.phase is Phase.EVALUATING and not self._may_evaluate:
            self._close(SUCCEEDED)
        if self.phase in (Phase.TRAINING, Phase.EVALUATING) and self._task_table.wanted:
            self._start_wanted()
        if self.phase is Phase.CLOSING and not self._task_table.live and not self._awaits_end_reason:
            self._tracker.close(*self._ending, self._now.wall)
            self.phase = Phase.FINISHED
            self._actions.append(events.Finish())

    @property
    def _may_evaluate(self) -> bool:
        return "evaluator" in map(role_of, self._task_table.live | self._task_table.wanted | self._terminated)

    def _end_training(self) -> None:
        self._tracker.end_attempt(SUCCEEDED, None, self._now.wall)
        self.phase = Phase.EVALUATING
        self._starter.round = None
        self._grace_ends = self._now.awake + self._policy.grace
        self.state.waiting_for = "the evaluator"
        self._task_table.wanted -= self._task_table.main
        self._stop(self._task_table.main, KILL)
        self._send(self.agent_table.present, messages.TrainingEnded())

    def _start_wanted(self) -> None:
        current = self._starter.round
        # There is a hang detector exactly while an attempt is under way.
        together = self._hang_detector is None and self.phase is Phase.TRAINING
        if current is None:
            self._actions += self._starter.prepare(together, self._now.awake)
        elif not current.awaited:
            self._actions += self._starter.start(current, together, self._now)
            if together:
                self._hang_detector = HangDetector(self._policy, self.state.checkpoint or 0, self._now.awake)
                self._unfinished = set(self._task_table.awaited)

    # Actions

    def _stop(self, tasks: Iterable[str], how: str) -> None:
        for seat, names in self.agent_table.by_seat(self._task_table.request_stop(tasks, how, self._now.awake)).items():
            self._send([seat], messages.Stop(tuple(names), how))

    def _query_end_reason(self) -> None:
        """Ask the scheduler whether it is ending the job, since its SIGTERM looks like a task's failure."""
        if not self._query_pending and (self._queued or self._signalled):
            self._query_pending = True
            self._actions.append(events.QueryEndReason())

    def _send(self, seats: Iterable[int], message: messages.Message) -> None:
        self._actions.append(events.Send(tuple(seats), message))

    def _log(self, text: str) -> None:
        self._actions.append(events.Log(text))

    def _add_note(self, note: str) -> None:
        """Log something, and show it in the run's status too."""
        self._log(note)
        self.state.notes.append(note)
