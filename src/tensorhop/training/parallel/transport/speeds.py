"""How long the workers take to send and to multiply, which decides the form in which a gradient is sent."""

from __future__ import annotations

import time
import zlib
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import numpy as np
import tensorflow as tf

if TYPE_CHECKING:
    from tensorhop.training.parallel.team import Team

_SUMMED_BYTES = 4 << 20
_ROWS, _WIDTH = 1024, 512
_TRIES = 3


class Speeds(NamedTuple):
    """Those of the slowest worker, in seconds."""

    #: For each byte of a tensor that all workers sum.
    per_byte: float
    per_multiplication: float


def measure(team: Team) -> Speeds | None:
    """All workers call it together. None if they round a product differently, as processors of two kinds do."""
    zeros = np.zeros(_SUMMED_BYTES // 8)
    matrix = tf.constant(np.random.RandomState(0).uniform(-1, 1, (_ROWS, _WIDTH)), tf.float32)

    def multiply() -> Any:
        return tf.matmul(matrix, matrix, transpose_a=True).numpy()

    own = [_least_seconds(lambda: team.sum(zeros)), _least_seconds(multiply), zlib.crc32(multiply())]
    sending, multiplying, checksums = team.gather(own).T
    if np.ptp(checksums):
        return None
    return Speeds(sending.max() / _SUMMED_BYTES, multiplying.max() / (_ROWS * _WIDTH**2))


def _least_seconds(work: Callable[[], Any]) -> float:
    moments = [time.perf_counter()]
    for _ in range(_TRIES):
        work()
        moments.append(time.perf_counter())
    return float(np.diff(moments).min())
