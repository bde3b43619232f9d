"""Choosing the distribution strategy from the run's roles."""

from __future__ import annotations

import functools
import os
import socket
import sys
import time
from typing import Any, Callable, NoReturn

import tensorflow as tf

from tensorhop import task
from tensorhop.training import internals
from tensorhop.training.notices import TrainingError
from tensorhop.training.parallel.transport import allocator

_LOCKSTEP_ROLES = ("chief", "worker")
_LIBRARIES = ("tensorflow", "keras", "tf_keras", "tensorhop")
# TensorFlow's own 4 kB makes a large exchange take a third longer, and no bound at all is slower than this too.
_CHUNK_BYTES = 1 << 20
_PIECE_LENGTH = 1 << 21

#: Whether `distribute` is in force, under which a model that is in no scope uses all of a worker's GPUs.
takes_all_devices = False
#: Whether `strategy()` has been called, so that the strategy in force is not the script's own.
is_ours = False
#: Whether the script has asked how many replicas there are, perhaps to divide its loss by that.
script_knows_replicas = False


@functools.lru_cache(maxsize=None)
def strategy() -> Any:
    """The `tf.distribute.Strategy` for this task. Call it before anything else in TensorFlow.

    In parameter-server training only the chief returns: the other tasks serve it from here until the run ends.
    """
    global is_ours
    is_ours = True
    internals.verify()
    _notice_questions()
    if task.cluster.get("ps") and task.role in (*_LOCKSTEP_ROLES, "ps"):
        return _parameter_server()
    if lockstep_workers() > 1:
        return _multi_worker()
    if len(tf.config.get_visible_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    # Unlike OneDeviceStrategy, the default leaves Keras free to compile with XLA.
    return tf.distribute.get_strategy()


def lockstep_workers() -> int:
    """How many tasks take each step together with this one, itself included."""
    if task.cluster.get("ps") or task.role not in _LOCKSTEP_ROLES:
        return 1
    return max(1, sum(len(task.cluster.get(role, ())) for role in _LOCKSTEP_ROLES))


def devices_of(strategy: Any) -> list[Any]:
    """This worker's devices for a model made under `strategy`. A lone None leaves the choice to TensorFlow."""
    if isinstance(strategy, (tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy)):
        return list(strategy.extended.worker_devices)
    if not takes_all_devices and lockstep_workers() == 1:
        return [None]
    return [device.name for device in tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")]


def connect() -> None:
    """Let the workers exchange tensors, with no strategy. It must come before the runtime starts."""
    if lockstep_workers() > 1 and not internals.has_collectives():
        allocator.keep_freed_memory()
        cluster = {role: task.cluster[role] for role in _LOCKSTEP_ROLES if task.cluster.get(role)}
        with internals.sending_in_chunks_of(_CHUNK_BYTES):
            internals.enable_collectives(cluster, task.role, task.index, leader=next(iter(cluster)))


def _notice_questions() -> None:
    count = internals.strategy_class().num_replicas_in_sync.fget

    def noticed(strategy: Any) -> Any:
        global script_knows_replicas
        asker = sys._getframe(1).f_globals.get("__name__", "")
        script_knows_replicas |= asker.partition(".")[0] not in _LIBRARIES
        return count(strategy)

    internals.strategy_class().num_replicas_in_sync = property(tf.autograph.experimental.do_not_convert(noticed))


def _multi_worker() -> Any:
    allocator.keep_freed_memory()
    kinds = tf.distribute.experimental.CommunicationImplementation
    # AUTO would take gradients from the GPUs through the host's memory.
    kind = kinds.NCCL if tf.config.get_visible_devices("GPU") else kinds.RING
    try:
        with internals.sending_in_chunks_of(_CHUNK_BYTES):
            made = tf.distribute.MultiWorkerMirroredStrategy(
                communication_options=tf.distribute.experimental.CommunicationOptions(implementation=kind)
            )
    except RuntimeError as error:
        if "program startup" not in str(error):
            raise
        raise TrainingError(
            "TensorFlow was used before the workers were connected. "
            "Call training.strategy() first, before making any tensor, dataset or model."
        ) from error
    internals.send_initial_values_through(made, _in_pieces)
    return made


def _in_pieces(send: Callable[[Any], Any], value: Any) -> Any:
    """gRPC makes several copies of whatever it sends, and sends nothing over 2 GB."""
    if not tf.executing_eagerly() or value.shape.num_elements() <= _PIECE_LENGTH:
        return send(value)
    flat = tf.reshape(value, [-1])
    pieces = [send(flat[start : start + _PIECE_LENGTH]) for start in range(0, len(flat), _PIECE_LENGTH)]
    return tf.reshape(tf.concat(pieces, 0), value.shape)


def _parameter_server() -> Any:
    if not task.cluster.get("chief") or not task.cluster.get("worker"):
        raise TrainingError(
            "Parameter-server training needs a chief, which hands out the steps, and a worker to take them. "
            "Give the job's roles a chief and a worker, or remove its ps."
        )
    # Lets the chief hear that a worker is lost, where gRPC would wait for it to come back.
    os.environ.setdefault("GRPC_FAIL_FAST", "use_caller")
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if task.role != "chief":
        _serve(resolver)
    return tf.distribute.experimental.ParameterServerStrategy(resolver)


def _serve(resolver: Any) -> NoReturn:
    server = tf.distribute.Server(resolver.cluster_spec(), task.role, task.index, protocol="grpc", start=False)
    server.start()
    # A chief that was asked to stop needs its servers until the checkpoint is written.
    while not task.should_stop() or is_listening(task.cluster["chief"][0]):
        time.sleep(0.1)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # A started server cannot be shut down.


def is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError:
        return False
    return True
