"""Starting tasks: launch an agent for each seat that needs one, then hold a rendezvous."""

from __future__ import annotations

from typing import Sequence

from tensorhop.core.plan import CLUSTER_ROLES, Plan
from tensorhop.core.state import Failure
from tensorhop.node.protocol import messages
from tensorhop.node.runs import failures
from tensorhop.node.supervisor import events
from tensorhop.node.supervisor.agents import AgentTable
from tensorhop.node.supervisor.events import Action, Now
from tensorhop.node.supervisor.rendezvous import Rendezvous
from tensorhop.node.supervisor.state_tracker import RunStateTracker
from tensorhop.node.supervisor.tasks import TaskTable


class Starter:
    def __init__(self, plan: Plan, agent_table: AgentTable, task_table: TaskTable, tracker: RunStateTracker) -> None:
        self._plan, self._agent_table, self._task_table, self._tracker = plan, agent_table, task_table, tracker
        #: The absent seats whose agents are on their way.
        self.launched: set[int] = set()
        self.round: Rendezvous | None = None
        self._rounds = 0
        self.waiting_since: float | None = None
        #: The newest attempt's addresses, as in TF_CONFIG. None before the allocation's first.
        self.cluster: dict[str, list[str]] | None = None

    def prepare(self, together: bool, now: float) -> list[Action]:
        """Launch missing agents, and open a rendezvous once those that are needed have joined.

        `together` says that it begins a new attempt. Otherwise single tasks rejoin the running one.
        """
        agent_table, task_table = self._agent_table, self._task_table
        if self.waiting_since is None:
            self.waiting_since = now
        actions = self._launch_missing_agents() if len(agent_table.absent) > len(self.launched) else []
        needed = task_table.wanted if self.cluster is None else task_table.main
        if any(
            task in needed and task in task_table.wanted
            for seat in agent_table.absent
            for task in agent_table.tasks[seat]
        ):
            return actions
        ready = [
            task for task in task_table.wanted - task_table.live if agent_table.seat_of[task] in agent_table.present
        ]
        return actions + self._open_round(ready, together, now) if ready else actions

    def start(self, current: Rendezvous, together: bool, now: Now) -> list[Action]:
        """Start the tasks of a round that everyone has answered."""
        self.round = self.waiting_since = None
        for task, attempt in current.attempts.items():
            self._tracker.start_task(task, attempt, self._agent_table.host_of(task), current.addresses[task])
            self._task_table.start(task)
        actions: list[Action] = []
        if together:
            attempt = current.attempts[min(self._task_table.main)]
            self._tracker.begin_attempt(attempt, now.wall)
            roles = (role for role in self._plan.roles if role.name in CLUSTER_ROLES)
            self.cluster = {role.name: [current.addresses[task] for task in role.tasks] for role in roles}
            actions = [events.Fence(attempt), events.Log(f"attempt {attempt} started")]
        return [*actions, events.Send(tuple(current.seats), messages.Start(current.number, self.cluster or {}))]

    def late(self, now: float) -> tuple[list[str], Failure] | None:
        """The tasks that have not started within the timeout, and the failure to report for them."""
        agent_table, policy = self._agent_table, self._plan.policy
        if not self._task_table.wanted or self.waiting_since is None:
            return None
        # An agent that is only being relaunched gets less time than a first start.
        returning = self.cluster is not None and not self.round
        limit = min(policy.start_timeout, policy.heartbeat_timeout) if returning else policy.start_timeout
        tasks = agent_table.tasks_on(self.round.awaited if self.round else agent_table.absent, self._task_table.wanted)
        if not tasks or now - self.waiting_since <= limit:
            return None
        if returning:
            return tasks, failures.stayed_away(agent_table.host_of(tasks[0]), tasks, limit)
        return tasks, failures.late([f"{task} on {agent_table.host_of(task)}" for task in tasks], limit)

    def stop_mpi_world(self) -> Action:
        """Dismiss the ranks' agents. A rank can join an MPI world only once, so each attempt needs new ones."""
        seats = tuple(self._agent_table.by_seat(self._task_table.main))
        for seat in self._agent_table.present.keys() & seats:
            self._agent_table.leave(seat)
        self.launched.difference_update(seats)
        return events.StopMpiWorld(seats)

    def _launch_missing_agents(self) -> list[Action]:
        agent_table, task_table = self._agent_table, self._task_table
        actions: list[Action] = []
        vacant = sorted(agent_table.absent - self.launched)
        # Only the client can start an agent on a plain SSH host, so there the tasks go to the agents that are left.
        if self._plan.launcher is None and self.cluster is not None:
            for task in agent_table.tasks_on(vacant, task_table.wanted):
                if self._can_move(task) and agent_table.move(task):
                    actions.append(events.Log(f"moved {task} to {agent_table.host_of(task)}"))
        needed = tuple(seat for seat in vacant if not task_table.wanted.isdisjoint(agent_table.tasks[seat]))
        if needed:
            self.launched.update(needed)
            actions.append(events.Launch(needed))
        return actions

    def _can_move(self, task: str) -> bool:
        """Whether a task may go to another host. Without shared storage, those that need the checkpoints may not."""
        return not self._plan.storage or (task in self._task_table.main and task != self._plan.tasks[0])

    def _open_round(self, ready: Sequence[str], together: bool, now: float) -> list[Action]:
        tasks, main = self._tracker.tasks, self._task_table.main
        attempt = max(tasks[task].attempt for task in main) + 1 if together else self._tracker.state.attempt
        attempts = {task: max(attempt, tasks[task].attempt + 1) for task in ready}
        rejoining = [] if together else main.intersection(ready)
        ports = {task: int((tasks[task].address or "").rpartition(":")[2]) for task in rejoining}
        self._rounds += 1
        self.round, self.waiting_since = Rendezvous(self._rounds, attempts, self._agent_table), now
        return self.round.open(ports)
