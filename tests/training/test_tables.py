"""A step looks rows up in a large table without reading all of it, if that changes nothing."""

import numpy as np
import pytest
import tensorflow as tf

from tensorhop.training import internals
from tensorhop.training.parallel import tables

pytestmark = pytest.mark.tensorflow


def descend(table, indices):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.gather(tf.convert_to_tensor(table), indices) ** 2)
    table.scatter_sub(tape.gradient(loss, table))
    return loss


def with_tied_weights(table, indices):
    return tf.reduce_sum(tf.ones((1, 1 << 16)) @ table) + descend(table, indices)


def with_a_late_lookup_of_the_old_rows(table, indices):
    old = tf.convert_to_tensor(table)
    return descend(table, indices) + tf.gather(old, indices)


def with_a_dense_update(table, indices):
    table.assign_add(tf.ones(table.shape))
    return descend(table, indices)


def traced(step, table):
    function = tf.function(lambda indices: step(table, indices), autograph=False)
    return function.get_concrete_function(tf.TensorSpec([None], tf.int32))


def test_a_table_that_is_updated_by_row_is_never_read_whole():
    table = tf.Variable(tf.ones((1 << 16, 64)))
    found = tables.copied_in(traced(descend, table).graph)

    def in_place(*arguments):
        with internals.operations_replaced([tables.in_place(found)]):
            return descend(*arguments)

    step = traced(in_place, table)
    assert [step(tf.constant([1, 1, 3])).numpy() for _ in range(2)] == [3 * 64, (9 + 9 + 1) * 64]
    assert np.array_equal(table[:4, 0], [1, 9, 1, 1])
    assert not [op for op in step.graph.get_operations() if op.type == "ReadVariableOp" and op.outputs[0].consumers()]


@pytest.mark.parametrize("step", [with_tied_weights, with_a_late_lookup_of_the_old_rows, with_a_dense_update])
def test_a_table_that_is_used_otherwise_too_is_left_as_it_is(step):
    assert not tables.copied_in(traced(step, tf.Variable(tf.ones((1 << 16, 64)))).graph)
