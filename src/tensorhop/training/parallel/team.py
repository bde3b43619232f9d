"""Small exchanges between the workers that train in lockstep, outside the training step."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import zlib
from typing import Any, Sequence

import numpy as np
import tensorflow as tf

from tensorhop import task
from tensorhop.training import internals, variables
from tensorhop.training.notices import TrainingError
from tensorhop.training.parallel import strategies
from tensorhop.training.parallel.transport import allocator, neighbours, speeds

# Far above the keys that strategies count out for themselves.
_GROUP_KEY = 1 << 29
_BROADCAST_BYTES = 64 << 20
_JOINED_BYTES = 1 << 20
# A fingerprint takes longer to begin than a CRC, and is then three times as fast.
_FINGERPRINTED_BYTES = 1 << 20
#: Of the group of each node's first worker.
NODES_KEY = _GROUP_KEY + 1
_next_key = NODES_KEY + 1
_found: list[neighbours.Neighbours | None] = []
_measured: list[speeds.Speeds | None] = []


class Team:
    """Every worker must make the same calls in the same order. A team of one exchanges nothing."""

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        self.size = strategies.lockstep_workers()
        if self.size > 1 and not internals.has_collectives():
            raise self._outside_the_scope()
        if self.size > 1:
            allocator.keep_freed_memory()
        self.is_asynchronous = isinstance(strategy, tf.distribute.experimental.ParameterServerStrategy)
        if task.cluster.get("ps") and task.is_chief and not self.is_asynchronous:
            raise TrainingError(
                "This run has parameter servers, but the model is not on them. "
                "Build and compile the model inside `with training.strategy().scope():`."
            )
        chiefs = len(task.cluster.get("chief", ())) if task.role == "worker" else 0
        self.rank = chiefs + task.index if self.size > 1 else 0
        self.is_chief = self.rank == 0
        #: This worker's devices, each of which takes a share of every batch.
        self.devices = [None] if self.is_asynchronous else strategies.devices_of(strategy)
        counts, with_gpus = self.gather([len(self.devices), "GPU" in str(self.devices[0])]).astype(int).T
        if 0 < with_gpus.sum() < self.size:
            raise TrainingError(
                f"Only {with_gpus.sum()} of the {self.size} workers have a GPU, and TensorFlow cannot sum gradients "
                "over devices of two kinds. Give GPUs to all of them, the chief too, or to none."
            )
        self.replicas, self.first_replica = int(counts.sum()), int(counts[: self.rank].sum())
        self.local_replicas = len(self.devices)
        #: The key of the group of all replicas. Those after it are of groups of one, for each replica.
        self.group_key = _groups_for(tuple(self.devices), self.replicas)
        self._is_of_cpus = self.replicas == self.size > 1 and not with_gpus.any()
        #: Those with which this worker sums a step's tensors in shared memory. NCCL sees to that for GPUs.
        self.neighbours = self._neighbours() if self._is_of_cpus else None

    def _neighbours(self) -> neighbours.Neighbours | None:
        """They are looked for once in a process, since traces outlast a team."""
        if not _found:
            is_willing = sys.platform == "linux" and os.environ.get("TENSORHOP_SHARED_MEMORY") != "0"
            _found.append(neighbours.find(self, is_willing))
        return _found[0]

    def speeds(self) -> speeds.Speeds | None:
        """For CPU workers on several nodes, unless the script has asked that no result depends on chance."""
        if not self._is_of_cpus or (self.neighbours and self.neighbours.nodes == 1) or internals.is_deterministic():
            return None
        if not _measured:
            _measured.append(speeds.measure(self))
        return _measured[0]

    def require_scope(self) -> None:
        """For a loop whose steps we do not take: only the strategy can keep its workers' variables alike."""
        if self.size > 1 and not isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy):
            raise self._outside_the_scope()

    def _outside_the_scope(self) -> TrainingError:
        return TrainingError(
            f"This run has {self.size} workers, but the model belongs to this one alone, so each would train "
            "its own. Build and compile the model inside `with training.strategy().scope():`."
        )

    def sum(self, values: Any) -> Any:
        """The sum over all workers of an array of numbers, as float64."""
        array = np.asarray(values, np.float64)
        if self.size == 1 or array.size == 0:
            return array
        with self._on_cpu():
            total = tf.raw_ops.CollectiveReduceV2(
                input=array.ravel(),
                group_size=self.size,
                group_key=_GROUP_KEY,
                instance_key=_key_for(array.size),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )
        return total.numpy().reshape(array.shape)

    def sum_each(self, arrays: Sequence[Any]) -> list[Any]:
        """Several sums in one exchange."""
        if not arrays:
            return []
        flat = self.sum(np.concatenate([np.ravel(array).astype(np.float64) for array in arrays]))
        totals = np.split(flat, np.cumsum([np.size(array) for array in arrays])[:-1])
        return [total.reshape(np.shape(array)) for total, array in zip(totals, arrays)]

    def gather(self, values: Any) -> Any:
        """Every worker's `values`, by rank."""
        table = np.zeros((self.size, *np.shape(values)))
        table[self.rank] = values
        return self.sum(table)

    def any(self, condition: bool) -> bool:
        return bool(self.sum([condition])[0])

    def barrier(self) -> None:
        self.sum([0])

    def from_chief(self, number: int) -> int:
        return int(self.sum([number if self.is_chief else 0])[0])

    def broadcast(self, content: bytes, sender: int = 0) -> bytes:
        """The `content` of the worker of rank `sender`."""
        if self.size == 1:
            return content
        is_sender = self.rank == sender
        length = int(self.sum([len(content) if is_sender else 0])[0])
        pieces = []
        for start in range(0, length, _BROADCAST_BYTES):
            words = _rounded_up(-(-min(_BROADCAST_BYTES, length - start) // 8))
            keys = {"group_size": self.size, "group_key": _GROUP_KEY, "instance_key": _key_for(words, sender)}
            with self._on_cpu():
                if is_sender:
                    piece = content[start : start + _BROADCAST_BYTES].ljust(words * 8)
                    tf.raw_ops.CollectiveBcastSendV2(input=np.frombuffer(piece, np.int64), **keys)
                else:
                    received = tf.raw_ops.CollectiveBcastRecvV2(shape=[words], T=tf.int64, **keys)
                    pieces.append(received.numpy().tobytes()[: length - start])
        return content if is_sender else b"".join(pieces)

    def agree_on(self, group: Sequence[Any]) -> None:
        """Give these variables the chief's values, sending only those in which a worker differs."""
        if self.size == 1:
            return
        layout = zlib.crc32(repr([tuple(variable.shape) for variable in group]).encode())
        if np.ptp(self.gather(layout)):
            raise TrainingError(
                "The workers have built models of different shapes. Each must run the same script on the same data."
            )
        checksums = self.gather([_checksum(variable) for variable in group])
        # Small ones go together: a deep model has hundreds.
        waiting: list[tuple[Any, Any]] = []
        for variable in itertools.compress(group, np.ptp(checksums, axis=0)):
            waiting.append((variable, variables.read(variable)))
            if sum(own.nbytes for _, own in waiting) >= _JOINED_BYTES:
                self._take_from_chief(waiting)
                waiting = []
        if waiting:
            self._take_from_chief(waiting)

    def _take_from_chief(self, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Each pair is a variable and this worker's value of it."""
        content, offset = self.broadcast(b"".join(own.tobytes() for _, own in pairs)), 0
        for variable, own in pairs:
            variables.write(variable, np.frombuffer(content, own.dtype, own.size, offset).reshape(own.shape))
            offset += own.nbytes

    def _on_cpu(self) -> Any:
        return tf.device(f"/job:{task.role}/replica:0/task:{task.index}/device:CPU:0")


def _checksum(variable: Any) -> int:
    """Text is left to each worker."""
    value = tf.convert_to_tensor(variables.first(variable))
    array: Any = np.asarray(value)
    if array.dtype == object:
        return 0
    if array.nbytes >= _FINGERPRINTED_BYTES:
        with tf.device("CPU:0"):
            array = tf.fingerprint(tf.reshape(value, [1, -1])).numpy()
    return zlib.crc32(array.ravel().view(np.uint8))


def reserve_keys(count: int) -> int:
    """The first of `count` keys for collective operations, the same on every worker."""
    global _next_key
    _next_key += count
    return _next_key - count


@functools.lru_cache(maxsize=None)
def _key_for(length: int, sender: int | None = None) -> int:
    """A key is tied to one shape. A new one costs a round trip to the chief, and memory for good."""
    return reserve_keys(1)


@functools.lru_cache(maxsize=None)
def _groups_for(devices: tuple[Any, ...], replicas: int) -> int:
    return reserve_keys(1 + replicas)


def _rounded_up(length: int) -> int:
    """One of few lengths, which is at most an eighth more."""
    unit = 1 << max(0, length.bit_length() - 4)
    return -(-length // unit) * unit
