"""Runs inside an allocation that the user already holds, where the supervisor is a plain process."""

import time
from collections.abc import Sequence

from tensorhop.node import state
from tensorhop.node.errors import TensorhopError
from tensorhop.node.plan import Plan
from tensorhop.node.runs import Record
from tensorhop.schedulers.base import SUSPENDED, Connect, Presence, Scheduler, Sighting
from tensorhop.schedulers.local import Local

# Both how long a record must have been silent before the scheduler is asked, and how often it is asked.
_PATIENCE = 15


class Inside(Local):
    def __init__(self, owner: Scheduler) -> None:
        self._owner = owner
        self._answers: dict[str | None, tuple[float, Sighting]] = {}

    def poll(self, connect: Connect, records: Sequence[Record]) -> dict[str, Sighting]:
        """From another host the process cannot be seen, but it shares the fate of the job around it."""
        sightings = super().poll(connect, records)
        for record in records:
            plan = record.plan
            if sightings[plan.id].presence is Presence.UNKNOWN and record.silence > _PATIENCE:
                job = self._sight_job(connect, plan)
                if job.presence is Presence.GONE:
                    # That the user's script succeeded says nothing of the run.
                    verdict = None if job.verdict == state.SUCCEEDED else job.verdict
                    sightings[plan.id] = Sighting(Presence.GONE, f"job {plan.inside} has ended", verdict)
                elif job.words == SUSPENDED:
                    sightings[plan.id] = job
        return sightings

    def _sight_job(self, connect: Connect, plan: Plan) -> Sighting:
        asked_at, sighting = self._answers.get(plan.inside, (float("-inf"), Sighting(Presence.UNKNOWN)))
        if time.monotonic() - asked_at > _PATIENCE:
            try:
                sighting = self._owner.sight_host_job(connect, plan)
            except TensorhopError:
                sighting = Sighting(Presence.UNKNOWN)
            self._answers[plan.inside] = (time.monotonic(), sighting)
        return sighting
