"""A replica's part in one step: where its rows lie in the batch, and the sums that it takes with the other replicas.

All that differs between replicas is an input of the traced function, so one trace serves every device and every
batch, and the self-check can try other rules without tracing again.
"""

from __future__ import annotations

import enum
import os
from typing import Any, Callable, NamedTuple, Sequence

import tensorflow as tf

from tensorhop.training import internals
from tensorhop.training.parallel.team import NODES_KEY
from tensorhop.training.parallel.transport import lookups, packing, products
from tensorhop.training.parallel.transport.neighbours import Neighbours
from tensorhop.training.parallel.transport.speeds import Speeds

# A conditional passes a tensor on without a copy, and takes long to trace.
_CONDITIONAL_BYTES = 1 << 20
SECOND_ORDER = "it differentiates a gradient of its weights"


def is_rounded(neighbours: Neighbours | None) -> bool:
    """Whether dense gradients cross the network, and the user has chosen 16 bits for that."""
    is_on_one_node = neighbours is not None and neighbours.nodes == 1 and not internals.is_deterministic()
    return os.environ.get("TENSORHOP_EXCHANGE_BITS") == "16" and not is_on_one_node


def costs_of(speeds: Speeds, neighbours: Neighbours | None, batch: Any, rows: int, replicas: int) -> products.Costs:
    """A gather sends half of what a sum of that size does. Neighbours gather by summing."""
    dense = [leaf for leaf in tf.nest.flatten(batch) if isinstance(leaf, tf.Tensor)]
    return products.Costs(speeds, dense, rows, replicas, 0.5 if is_rounded(neighbours) else 1, 1 if neighbours else 0.5)


class Unshareable(Exception):
    """The step does something that replicas cannot do together."""


class Rule(enum.IntEnum):
    """How the replicas' values of a quantity give the whole batch's."""

    #: Their mean, weighted by rows.
    MEAN = 0
    SUM = 1
    #: A sum over a share that was then weighted by the share's rows, as a summed loss is by Keras's tracker.
    WEIGHTED_SUM = 2

    def factor(self, fraction: float) -> float:
        """For a replica that has this `fraction` of the rows."""
        return (fraction, 1.0, 1 / fraction)[self] if fraction else 0.0


class Seat(NamedTuple):
    """Whole numbers in Python, or their tensors in a trace."""

    start: Any
    rows: Any
    total: Any
    replica: Any
    group_size: Any
    group_key: Any
    first_key: Any
    seed: Any
    tick: Any


class Switches(NamedTuple):
    """Apart from the Seat, so that a step for which they are constants loses the branches that it never takes."""

    has_rows: Any = True
    #: In a trial the optimizers are given zeros, so that rounding in the gradients cannot reach the variables.
    is_trial: Any = False


class Exchange:
    """With `replicas` of 1 it stands for the whole batch, and sums nothing."""

    def __init__(
        self, replicas: int, neighbours: Neighbours | None, inputs: Sequence[Any], costs: products.Costs | None = None
    ) -> None:
        """`inputs` are a Seat, the factors, the flags and the Switches. Without `costs`, every gradient is summed."""
        seat, factors, flags, switches = inputs
        self.replicas, self.seat = replicas, Seat(*tf.unstack(seat))
        self.has_rows, self.is_trial = tf.unstack(switches)
        # The order of a sum, and so its rounding, would depend on which workers share a node.
        self._neighbours = None if internals.is_deterministic() else neighbours
        self.graph = tf.compat.v1.get_default_graph()
        self.fraction = tf.cast(self.seat.rows / self.seat.total, tf.float32)
        self.keys_used = 0
        self._costs, self.has_products = costs, False
        #: What the next product waits for: the backward pass, and then the products before it.
        self._multiplying: list[Any] = []
        #: The quantities whose rule is an input, each with the rule that it has unless the self-check finds another.
        self.defaults: dict[str, Rule] = {}
        self._factors, self._flags = factors, flags
        self._summed_flags: Any = None
        self._previous: list[Any] = []
        #: For each exchange that holds the step up, the seconds from this replica's being ready to its end.
        self.waits: list[Any] = []

    def is_outermost(self) -> bool:
        return tf.compat.v1.get_default_graph() is self.graph

    def factor(self, name: str, default: Rule) -> Any:
        """What this replica's value of a quantity must be multiplied by, for the sum to be the whole batch's."""
        self.defaults[name] = default
        return self._factors[len(self.defaults) - 1]

    def summed_flags(self) -> Any:
        if self._summed_flags is None:
            self._summed_flags = self._all_reduce(self._flags)
        return self._summed_flags

    def sum(self, value: Any) -> Any:
        """The sum over the replicas that have rows. Gradients flow back through it."""

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def summed(part: Any) -> Any:
            return self._all_reduce(self._if_has_rows(part)), lambda back: self._if_has_rows(self.sum(back))

        return summed(value)

    def sum_all(self, values: Sequence[Any]) -> list[Any]:
        """Sums of gradients of known shapes. The step's flags ride along with the first, if that keeps them exact.

        The last are sent first, as the backward pass has them ready first and goes on meanwhile.
        """
        values, may_round = list(values), is_rounded(self._neighbours)
        factored = products.worth_sending(values, self._costs) if self._costs else {}
        if factored:
            self.has_products, self._multiplying = True, [product.operands[1] for product in factored.values()]
        lengths = self._lengths(factored) if factored else {}
        carries_flags = self._summed_flags is None and not may_round
        if carries_flags:
            values.append(self._flags)
        loads = [(value.dtype, _bytes_in(value)) for value in values]
        for index, product in factored.items():
            loads[index] = products.Product, product.bytes // self.replicas
        packs = packing.packs(loads)
        for pack in packs:
            if pack[0] in factored:
                totals = self._multiply_pack([(factored[index], lengths[index]) for index in pack], pack is packs[-1])
            else:
                totals = self._sum_pack([values[index] for index in pack], pack is packs[-1], may_round)
            for index, total in zip(pack, totals):
                values[index] = tf.reshape(total, values[index].shape)
        if carries_flags:
            self._summed_flags = values.pop()
        return values

    def _sum_pack(self, parts: Sequence[Any], is_awaited: bool, may_round: bool) -> Any:
        counted = [part if part is self._flags else self._if_has_rows(part) for part in parts]
        packed = tf.concat([tf.reshape(part, [-1]) for part in counted], 0)
        total = self._all_reduce(packed, is_awaited=is_awaited, may_round=may_round)
        return tf.split(total, [part.shape.num_elements() for part in parts])

    def _lengths(self, factored: dict[int, products.Product]) -> dict[int, tuple[Any, Any]]:
        """Of each one's operands: on this replica, and on the one that has the most."""
        own = tf.stack([tf.shape(product.operands[0], tf.int64)[0] for product in factored.values()])
        own *= tf.cast(self.has_rows, tf.int64)
        longest = tf.reduce_max(self._of_each(own, is_awaited=False), axis=0)
        return dict(zip(factored, zip(tf.unstack(own), tf.unstack(longest, len(factored)))))

    def _multiply_pack(self, pack: Sequence[tuple[products.Product, tuple[Any, Any]]], is_awaited: bool) -> list[Any]:
        members, lengths = zip(*pack)
        counts, longest = zip(*lengths)
        with tf.xla.experimental.jit_scope(False):
            packed = products.packed(members, counts, longest)
            variant, room = lookups.room_for(tf.size(packed, tf.int64))
            stacked = self._of_each(lookups.padded(packed, 0, room), variant, is_awaited)
            # Two products at once would take both threads of a small worker, and leave none to begin the next exchange.
            with tf.control_dependencies(self._multiplying):
                self._multiplying = products.multiplied(members, stacked, longest)
            return self._multiplying

    def join(self, slices: Any, name: str) -> Any:
        """A sparse gradient with the very slices of the whole batch's: optimizers square each slice by itself.

        Lookups by row are laid end to end, which is the rule SUM. Those that every replica makes alike, as of
        positions in a sequence, are laid over one another, for as long as they are alike.
        """
        with tf.xla.experimental.jit_scope(False):  # XLA would compile for each length, and fails on none.
            is_alike = tf.not_equal(self.factor(name, Rule.SUM), tf.cast(self.has_rows, tf.float32))
            count = tf.shape(slices.indices, tf.int64)[0] * tf.cast(self.has_rows, tf.int64)
            counts, alike = tf.unstack(self._of_each(tf.stack([count, tf.cast(is_alike, tf.int64)])), 2, axis=1)
            variant, room = lookups.room_for(tf.reduce_max(counts))
            looked_up = self._of_each(lookups.padded(tf.cast(slices.indices[:count], tf.int64), 0, room), variant)
            layout = lookups.lay_out(looked_up, counts, may_overlay=tf.reduce_max(alike) > 0)
            values, length = slices.values[:count], tf.shape(layout.indices, tf.int64)[0]
            if self._neighbours:  # They add up their rows among zeros, so that only one of them crosses the network.
                variant, room = lookups.room_for(length)
                placed = lookups.padded(values, layout.offsets[self.seat.replica], room)
                values = self._all_reduce(placed, variant)[:length]
            else:
                gathered = self._of_each(lookups.padded(values, 0, room), variant)
                values = tf.math.unsorted_segment_sum(gathered, layout.places, length)
            values.set_shape([None, *slices.values.shape[1:]])  # Optimizers need the width.
            return tf.IndexedSlices(values, tf.cast(layout.indices, slices.indices.dtype), slices.dense_shape)

    def _if_has_rows(self, value: Any) -> Any:
        """A replica without rows works on a stand-in, whose results may be anything, even NaN."""
        return zero_unless(self.has_rows, value)

    def _all_reduce(self, value: Any, variant: Any = 0, is_awaited: bool = True, may_round: bool = False) -> Any:
        def reduce(part: Any, key: Any) -> Any:
            if self._neighbours:
                return self._node_by_node(self._neighbours, part, key, may_round)
            return _sum_over_the_network(part, self.seat.group_size, self.seat.group_key, key, may_round)

        return self._exchange(reduce, value, variant, is_awaited)

    def _of_each(self, value: Any, variant: Any = 0, is_awaited: bool = True) -> Any:
        """The replicas' values, which must have one shape, stacked."""
        if self._neighbours:
            return self._all_reduce(lookups.padded(value[None], self.seat.replica, self.replicas), variant, is_awaited)

        def gather(part: Any, key: Any) -> Any:
            return tf.raw_ops.CollectiveGatherV2(input=part, **_group(self.seat.group_size, self.seat.group_key, key))

        stacked = self._exchange(gather, value[None], variant, is_awaited)
        stacked.set_shape([None, *value.shape])
        return stacked

    def _exchange(self, collective: Callable[[Any, Any], Any], value: Any, variant: Any, is_awaited: bool) -> Any:
        """Run `collective(value, key)` in its turn. Unless it `is_awaited`, the step has other work meanwhile."""
        if self.replicas == 1:
            return value
        if not self.is_outermost():
            raise Unshareable("it takes a gradient or normalizes a batch inside a conditional, a loop or XLA")
        key = self.seat.first_key + self.keys_used + variant
        self.keys_used += 1 if isinstance(variant, int) else len(lookups.ROOMS)
        # TensorFlow refuses to read the clock once it has been told to be deterministic.
        ready = [self._time_of(value)] if is_awaited and not internals.is_deterministic() else []
        # NCCL hangs unless all replicas begin their exchanges in one order.
        with tf.control_dependencies(self._previous + ready):
            in_turn = tf.identity(value)
        total = collective(tf.cast(in_turn, tf.float32) if value.dtype.size < 4 else in_turn, key)
        # A tape that comes to this fails, where it would silently take a Python function's gradient for zero.
        total = tf.raw_ops.PreventGradient(input=total, message=SECOND_ORDER)
        self._previous = [total.op]
        self.waits += [self._time_of(total) - moment for moment in ready]
        return tf.cast(total, value.dtype)

    def _node_by_node(self, neighbours: Neighbours, value: Any, key: Any, may_round: bool) -> Any:
        """Each node's sum crosses the network once, from its first worker, which hands the whole sum to the others."""
        is_rehearsal = self.seat.group_size == 1

        def on_this_node(part: Any) -> Any:
            return part if neighbours.count == 1 else neighbours.summed(part, key, is_rehearsal)

        total = on_this_node(value)
        if neighbours.nodes == 1:
            return total
        if neighbours.index:
            return on_this_node(zero_unless(is_rehearsal, total))
        group = tf.constant([neighbours.nodes, NODES_KEY], tf.int64)
        size, group_key = tf.unstack(tf.where(is_rehearsal, [self.seat.group_size, self.seat.group_key], group))
        return on_this_node(_sum_over_the_network(total, size, group_key, key, may_round))

    def _time_of(self, tensor: Any) -> Any:
        """When it has been computed. An assertion that always holds has the host wait for a GPU's result."""
        probe = tf.reduce_sum(tf.cast(tf.stop_gradient(tf.reshape(tensor, [-1])[:2]), tf.float32))
        arrival = tf.raw_ops.Assert(condition=self.seat.group_size > 0, data=[probe])
        with tf.control_dependencies([arrival]):
            return tf.timestamp()


def _sum_over_the_network(value: Any, group_size: Any, group_key: Any, key: Any, may_round: bool) -> Any:
    sent = tf.cast(value, tf.bfloat16) if may_round else value
    total = tf.raw_ops.CollectiveReduceV2(
        input=sent, merge_op="Add", final_op="Id", **_group(group_size, group_key, key)
    )
    return tf.cast(total, value.dtype)


def _group(group_size: Any, group_key: Any, key: Any) -> dict[str, Any]:
    """The arguments that all of TensorFlow's collective operations take."""
    return {
        "group_size": tf.cast(group_size, tf.int32),
        "group_key": tf.cast(group_key, tf.int32),
        "instance_key": tf.cast(key, tf.int32),
        "ordering_token": [],
        # Left to itself, TensorFlow would take gradients from the GPUs through the host's memory.
        "communication_hint": "nccl" if tf.config.get_visible_devices("GPU") else "ring",
    }


def zero_unless(condition: Any, value: Any) -> Any:
    if value.shape.is_fully_defined() and _bytes_in(value) < _CONDITIONAL_BYTES:
        return tf.where(condition, value, tf.zeros((), value.dtype))
    # TensorFlow would fold plain zeros into a constant, which takes as much memory as the value, for good.
    return tf.cond(condition, lambda: value, lambda: tf.fill(tf.shape(value), tf.cast(condition, value.dtype)))


def _bytes_in(value: Any) -> int:
    return int(value.shape.num_elements() * value.dtype.size)
