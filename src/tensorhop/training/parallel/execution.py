"""Running a traced step once: on a whole batch, or on the shares of this worker's replicas."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tensorhop.training.data import batches
from tensorhop.training.data.feed import Share, news_length
from tensorhop.training.parallel.exchange import Rule, Seat, Switches
from tensorhop.training.parallel.programs import WISHES, Program
from tensorhop.training.parallel.replicas import Replicas
from tensorhop.training.parallel.team import Team


@dataclass(frozen=True)
class Execution:
    """One step of a program, which can be taken either way."""

    program: Program
    replicas: Replicas
    team: Team
    seed: int
    tick: int
    is_trial: bool = False

    def whole(self, batch: Any) -> dict[str, Any]:
        rows = batches.rows_in(batch)
        seat = Seat(0, rows, rows, 0, 1, 0, 0, self.seed, self.tick)
        arguments = [*self._arguments(batch, seat, [], None), tf.constant(Switches(is_trial=self.is_trial))]
        return self.replicas.run_on(0, self.program.whole.function, arguments)  # type: ignore[no-any-return]

    def shared(
        self, share: Share, rules: Mapping[str, Rule], flags: Sequence[float] | None = None, is_rehearsal: bool = False
    ) -> list[dict[str, Any]]:
        """What each of this worker's replicas returns. The self-check gives no `flags`.

        In a rehearsal each is a group by itself, so one that fails leaves no other waiting for it.
        """
        # The chief's moving averages are the ones that are kept, so they must not be taken from a stand-in row.
        trace = self.program.chosen if share.chief_has_rows and not self.is_trial else self.program.shared
        team, calls = self.team, []
        for index, (start, stop) in enumerate(zip(share.bounds, share.bounds[1:])):
            replica = team.first_replica + index
            group = team.replicas, team.group_key, trace.keys.start
            seat = Seat(start, stop - start, share.total, replica, *group, self.seed, self.tick)
            if is_rehearsal:
                keys = {"group_key": seat.group_key + 1 + replica, "first_key": trace.keys.stop}
                seat = seat._replace(start=0, group_size=1, **keys)
            part, factors = share.part(index), trace.factors(rules, seat.rows / seat.total)
            arguments = self._arguments(part, seat, factors, None if index else flags)
            is_usual = flags is not None and share.chief_has_rows and batches.has_rows(part)
            specialized = self.program.specialized(seat.rows) if is_usual else None
            if specialized is None:
                arguments.append(tf.constant(Switches(seat.rows > 0, self.is_trial)))
            calls.append((specialized or trace.function, arguments))
        if is_rehearsal:
            return [self.replicas.run_on(index, *call) for index, call in enumerate(calls)]
        try:
            return self.replicas.run(calls)
        except tf.errors.OpError:
            if team.neighbours:
                team.neighbours.abandon_step()
            raise

    def _arguments(self, data: Any, seat: Seat, factors: list[float], flags: Sequence[float] | None) -> list[Any]:
        flags = [0] * (WISHES + news_length(self.team)) if flags is None else flags
        numbers = np.array(seat, np.int64), np.array(factors, np.float32), np.array(flags, np.float32)
        return [*batches.flat(data), *map(tf.constant, numbers)]
