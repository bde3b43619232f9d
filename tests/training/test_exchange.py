"""The order and the sizes of a step's exchanges, which decide how much of them the backward pass hides."""

import pytest
import tensorflow as tf

from tensorhop.training.parallel.exchange import Exchange, Seat, Switches
from tensorhop.training.parallel.sharing import Sharing
from tensorhop.training.parallel.transport import lookups
from tensorhop.training.parallel.transport.neighbours import Neighbours

pytestmark = pytest.mark.tensorflow
KB = 256  # numbers


def exchanges_for(loss_of, weights):
    """The kind of each exchange between two replicas, in their order, with its kilobytes if they are fixed."""

    @tf.function(autograph=False)
    def step(seat, factors, flags):
        with Sharing(Exchange(2, None, [seat, factors, flags, tf.constant(Switches())]), None, 1).active(
            syncs_norm=False
        ):
            with tf.GradientTape() as tape:
                loss = loss_of(*weights)
            return tape.gradient(loss, weights)

    specs = tf.TensorSpec([len(Seat._fields)], tf.int64), tf.TensorSpec([None]), tf.TensorSpec([2])
    found = [op for op in step.get_concrete_function(*specs).graph.get_operations() if "Collective" in op.type]
    return [(op.type[len("Collective") : -len("V2")], (op.inputs[0].shape.num_elements() or 0) // KB) for op in found]


def test_the_last_layers_go_first_and_the_least_is_left_for_the_end():
    weights = [tf.Variable(tf.ones(256 * KB)) for _ in range(48)]
    found = exchanges_for(lambda *layers: tf.reduce_sum(tf.add_n(layers)), weights)
    assert [size for _, size in found if size] == [4096, 4096, 2048, 1024, 512, 512]


def test_no_dense_gradient_waits_behind_a_lookups():
    weights = [tf.Variable(tf.ones((9, 4))), tf.Variable(tf.ones((4, 3)))]
    found = exchanges_for(lambda table, kernel: tf.reduce_sum(tf.gather(table, [1, 2]) @ kernel), weights)
    assert [kind for kind, _ in found] == ["Reduce", "Gather", "Gather", "Gather"]


@pytest.mark.parametrize(
    ("looked_up", "may_overlay", "indices", "offsets"),
    [
        ([[0, 1], [0, 1, 2], []], True, [0, 1, 2], [0, 0, 0]),
        ([[0, 1], [0, 1, 2], []], False, [0, 1, 0, 1, 2], [0, 2, 5]),
        ([[1, 0], [2, 1, 0], []], True, [1, 0, 2, 1, 0], [0, 2, 5]),
        ([[], [], []], True, [], [0, 0, 0]),
    ],
)
def test_lookups_are_laid_over_one_another_only_while_they_are_alike(looked_up, may_overlay, indices, offsets):
    table = tf.constant([each + [0] * (4 - len(each)) for each in looked_up], tf.int64)
    layout = lookups.lay_out(table, tf.constant(list(map(len, looked_up)), tf.int64), tf.constant(may_overlay))
    assert (layout.indices.numpy().tolist(), layout.offsets.numpy().tolist()) == (indices, offsets)
    assert [[indices[at] for at in places if at >= 0] for places in layout.places.numpy()] == looked_up


def test_a_step_under_xla_may_look_nothing_up():
    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None], tf.int32)])
    def joined(indices):
        alone = Seat(0, 1, 1, 0, group_size=1, group_key=7001, first_key=7002, seed=0, tick=0)
        exchange = Exchange(2, None, [tf.constant(alone, tf.int64), tf.ones(1), tf.zeros(2), tf.constant(Switches())])
        with tf.xla.experimental.jit_scope(lambda node: "Collective" not in node.op):
            return exchange.join(tf.IndexedSlices(tf.ones((tf.size(indices), 4)), indices), "slices").values

    assert [joined(indices).shape for indices in ([], [], [], [3, 5])] == [(0, 4), (0, 4), (0, 4), (2, 4)]


@pytest.fixture
def doubling(monkeypatch):
    """Neighbours that all have the same values. They note where each array that they sum lies."""

    def double(neighbours, flat, key):
        neighbours.addresses.append(flat.ctypes.data)
        flat *= 2

    monkeypatch.setattr(Neighbours, "_sum_in_place", double)
    neighbours = Neighbours(0, 2, 1)
    neighbours.addresses = []
    return neighbours


def test_neighbours_sum_in_a_tensors_own_memory(doubling):
    @tf.function(autograph=False)
    def step(given, key):
        made = given + 1
        made_at = tf.numpy_function(lambda array: array.ctypes.data, [made], tf.int64)
        with tf.control_dependencies([made_at]):
            return doubling.summed(tf.identity(made), key, False), made_at

    total, made_at = step(tf.ones(KB), tf.constant(1, tf.int64))
    assert total[0] == 4 and doubling.addresses == [made_at]


def test_neighbours_write_to_no_argument_constant_or_tensor_that_is_summed_twice(doubling):
    @tf.function(autograph=False)
    def step(given, key):
        made = given + 2
        return [doubling.summed(each, key + at, False) for at, each in enumerate([given, tf.ones(KB), made, made])]

    given = tf.ones(KB)
    for _ in range(3):
        assert [total.numpy()[0] for total in step(given, tf.constant(1, tf.int64))] == [2, 2, 6, 6]
