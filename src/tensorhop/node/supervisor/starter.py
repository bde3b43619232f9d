"""Getting the wanted tasks started: an agent for each seat, and then a round."""

from __future__ import annotations

from typing import Sequence

from tensorhop.node import messages
from tensorhop.node.plan import CLUSTER_ROLES, Plan
from tensorhop.node.state import Failure
from tensorhop.node.supervisor import events, failures
from tensorhop.node.supervisor.crew import Crew
from tensorhop.node.supervisor.events import Action, Now
from tensorhop.node.supervisor.ledger import Ledger
from tensorhop.node.supervisor.roster import Roster
from tensorhop.node.supervisor.rounds import Round


class Starter:
    def __init__(self, plan: Plan, roster: Roster, crew: Crew, ledger: Ledger) -> None:
        self._plan, self._roster, self._crew, self._ledger = plan, roster, crew, ledger
        #: The seats whose agents are on their way.
        self.launched: set[int] = set()
        self.round: Round | None = None
        self._rounds = 0
        self.waiting_since: float | None = None
        #: The newest attempt's addresses, as in TF_CONFIG. None before the allocation's first.
        self.cluster: dict[str, list[str]] | None = None

    def prepare(self, together: bool, now: float) -> list[Action]:
        """Work towards a round. `together` says that it begins an attempt, where otherwise tasks rejoin one."""
        roster, crew = self._roster, self._crew
        if self.waiting_since is None:
            self.waiting_since = now
        actions = self._fill_seats() if roster.absent != self.launched else []
        needed = crew.wanted if self.cluster is None else crew.main
        if any(task in needed and task in crew.wanted for seat in roster.absent for task in roster.tasks[seat]):
            return actions
        ready = [task for task in crew.wanted - crew.live if roster.seat_of[task] in roster.present]
        return actions + self._open_round(ready, together, now) if ready else actions

    def start(self, current: Round, together: bool, now: Now) -> list[Action]:
        """Start the tasks of a round that everyone has answered."""
        self.round = self.waiting_since = None
        for task, attempt in current.attempts.items():
            self._ledger.start_task(task, attempt, self._roster.host_of(task), current.addresses[task])
            self._crew.start(task)
        actions: list[Action] = []
        if together:
            attempt = current.attempts[min(self._crew.main)]
            self._ledger.begin_attempt(attempt, now.wall)
            roles = (role for role in self._plan.roles if role.name in CLUSTER_ROLES)
            self.cluster = {role.name: [current.addresses[task] for task in role.tasks] for role in roles}
            actions = [events.Fence(attempt), events.Log(f"attempt {attempt} started")]
        return [*actions, events.Send(tuple(current.seats), messages.Start(current.number, self.cluster or {}))]

    def late(self, now: float) -> tuple[list[str], Failure] | None:
        """The tasks that have been waited for too long."""
        roster, policy = self._roster, self._plan.policy
        if not self._crew.wanted or self.waiting_since is None:
            return None
        # A host that was here should be back soon, or not.
        returning = self.cluster is not None and not self.round
        limit = min(policy.start_timeout, policy.heartbeat_timeout) if returning else policy.start_timeout
        tasks = roster.tasks_on(self.round.awaited if self.round else roster.absent, self._crew.wanted)
        if not tasks or now - self.waiting_since <= limit:
            return None
        if returning:
            return tasks, failures.stayed_away(roster.host_of(tasks[0]), tasks, limit)
        return tasks, failures.late([f"{task} on {roster.host_of(task)}" for task in tasks], limit)

    def disband(self) -> Action:
        """A place in an MPI world can be taken only once, so each attempt has new agents."""
        seats = tuple(self._roster.by_seat(self._crew.main))
        for seat in self._roster.present.keys() & seats:
            self._roster.leave(seat)
        self.launched.difference_update(seats)
        return events.Disband(seats)

    def _fill_seats(self) -> list[Action]:
        roster, crew = self._roster, self._crew
        actions: list[Action] = []
        vacant = sorted(roster.absent - self.launched)
        # Only the client can start an agent on a plain SSH host, so there the tasks go to the agents that are left.
        if self._plan.launcher is None and self.cluster is not None:
            for task in roster.tasks_on(vacant, crew.wanted):
                if self._can_move(task) and roster.move(task):
                    actions.append(events.Log(f"moved {task} to {roster.host_of(task)}"))
        needed = tuple(seat for seat in vacant if not crew.wanted.isdisjoint(roster.tasks[seat]))
        if needed:
            self.launched.update(needed)
            actions.append(events.Launch(needed))
        return actions

    def _can_move(self, task: str) -> bool:
        """Without a shared file system, the first task and the side tasks stay with the checkpoints."""
        return not self._plan.storage or (task in self._crew.main and task != self._plan.tasks[0])

    def _open_round(self, ready: Sequence[str], together: bool, now: float) -> list[Action]:
        tasks, main = self._ledger.tasks, self._crew.main
        attempt = max(tasks[task].attempt for task in main) + 1 if together else self._ledger.state.attempt
        attempts = {task: max(attempt, tasks[task].attempt + 1) for task in ready}
        rejoining = [] if together else main.intersection(ready)
        ports = {task: int((tasks[task].address or "").rpartition(":")[2]) for task in rejoining}
        self._rounds += 1
        self.round, self.waiting_since = Round(self._rounds, attempts, self._roster), now
        return self.round.open(ports)
