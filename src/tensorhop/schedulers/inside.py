"""Runs inside an allocation that the user already holds, where the supervisor is a plain process."""

import contextlib
import time
from collections.abc import Sequence

from tensorhop.node import state
from tensorhop.node.errors import TensorhopError
from tensorhop.node.plan import Plan
from tensorhop.node.runs import Record
from tensorhop.schedulers.base import Connect, Presence, Scheduler, Sighting
from tensorhop.schedulers.local import Local

# Both how long a record must have been silent before the scheduler is asked, and how often it is asked.
_PATIENCE = 15


class Inside(Local):
    def __init__(self, owner: Scheduler) -> None:
        self._owner = owner
        self._asked_at: dict[str | None, float] = {}

    def poll(self, connect: Connect, records: Sequence[Record]) -> dict[str, Sighting]:
        """From another host the process cannot be seen, but it has ended if the job around it has."""
        sightings = super().poll(connect, records)
        for record in records:
            in_doubt = sightings[record.plan.id].presence is Presence.UNKNOWN and record.silence > _PATIENCE
            if in_doubt and (ending := self._ending_of_job(connect, record.plan)):
                # That the user's script succeeded says nothing of the run.
                verdict = None if ending.verdict == state.SUCCEEDED else ending.verdict
                sightings[record.plan.id] = Sighting(Presence.GONE, f"job {record.plan.inside} has ended", verdict)
        return sightings

    def _ending_of_job(self, connect: Connect, plan: Plan) -> Sighting | None:
        now = time.monotonic()
        if now - self._asked_at.get(plan.inside, float("-inf")) < _PATIENCE:
            return None
        with contextlib.suppress(TensorhopError):
            sighting = self._owner.sight_host_job(connect, plan)
            if sighting.presence is Presence.GONE:
                return sighting
        self._asked_at[plan.inside] = now
        return None
