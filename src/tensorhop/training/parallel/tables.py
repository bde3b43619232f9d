"""Looking rows up in an embedding's table without copying it.

Keras 3 reads a whole variable to take some rows of it. Once an optimizer has updated only some rows, as SGD and Adagrad
do, TensorFlow copies the variable for every such read.
"""

from __future__ import annotations

import math
from typing import Any, Callable, Collection

import tensorflow as tf

# A smaller copy is not worth tracing the step again.
_LEAST_WEIGHTS = 1 << 22


def copied_in(graph: Any) -> frozenset[int]:
    """The large variables that a traced step only looks rows up in and then updates by row, by their handles' ids."""
    order = {operation.name: place for place, operation in enumerate(graph.get_operations())}
    found = set()
    for handle, inner in graph.captures:
        users = inner.consumers()
        reads = [user.outputs[0] for user in users if user.type == "ReadVariableOp"]
        updates = [user for user in users if user.type.startswith("ResourceScatter")]
        lookups = [user for read in reads for user in read.consumers()]
        if not lookups or not updates or len(reads) + len(updates) < len(users) or not all(map(_is_lookup, lookups)):
            continue
        is_large = reads[0].dtype.is_floating and (reads[0].shape.num_elements() or 0) >= _LEAST_WEIGHTS
        if is_large and max(order[each.name] for each in lookups) < min(order[each.name] for each in updates):
            found.add(id(handle))
    return frozenset(found)


def in_place(tables: Collection[int]) -> Callable[[Any], Any]:
    """For tracing that step again: gives other outputs for the operations on the `tables` that were found in it."""
    variables: dict[str, Any] = {}

    def substitute(operation: Any) -> list[Any] | None:
        if operation.type == "ReadVariableOp":
            (variable,), (value,) = operation.inputs, operation.outputs
            if any(inner is variable and id(handle) in tables for handle, inner in operation.graph.captures):
                # TensorFlow runs any read that has a user, even one whose own result is never used.
                never_computed = tf.fill(value.shape, tf.constant(math.nan, value.dtype))
                variables[never_computed.name] = variable
                return [never_computed]
        elif _is_lookup(operation) and operation.inputs[0].name in variables:
            table, indices, _ = operation.inputs
            return [tf.raw_ops.ResourceGather(resource=variables[table.name], indices=indices, dtype=table.dtype)]
        return None

    return substitute


def _is_lookup(operation: Any) -> bool:
    """Whether it takes rows of its first input."""
    if operation.type != "GatherV2":
        return False
    return bool(tf.get_static_value(operation.inputs[2]) == 0 and operation.get_attr("batch_dims") == 0)
