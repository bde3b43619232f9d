"""Between nodes, a large kernel's gradient is sent as the two tensors that it is a product of, where that is faster."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

from tensorhop.training.parallel.exchange import costs_of
from tensorhop.training.parallel.transport import products
from tensorhop.training.parallel.transport.speeds import Speeds
from tests.training.hand_launch import DISTRIBUTE, SCRIPTS, Cluster, finish
from tests.training.test_neighbours import weights_of

pytestmark = [pytest.mark.tensorflow, pytest.mark.xdist_group("products")]
SCRIPT = SCRIPTS / "few_rows.py"
GIGABIT, FAST = Speeds(8e-9, 1e-11), Speeds(1e-9, 1e-11)
SENTENCES = tf.TensorSpec([None, 128, 2048])


def is_factored(rows_of, spec, speeds, rows, replicas=2):
    """For a kernel of 2,048 by 2,048 that is applied to `rows_of(batch)`."""
    kernel, found = tf.Variable(tf.ones((2048, 2048))), {}

    @tf.function(autograph=False)
    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(rows_of(batch) @ kernel))
        costs = costs_of(speeds, None, batch, rows, replicas)
        found.update(products.worth_sending([tape.gradient(loss, kernel)], costs))

    step.get_concrete_function(spec)
    return bool(found)


@pytest.mark.parametrize(
    ("speeds", "rows", "replicas", "expected"),
    [(GIGABIT, 512, 2, True), (FAST, 512, 2, False), (FAST, 32, 2, True), (GIGABIT, 4096, 16, False)],
)
def test_operands_are_sent_only_where_that_saves_time(speeds, rows, replicas, expected):
    assert is_factored(tf.nn.relu, tf.TensorSpec([None, 2048]), speeds, rows, replicas) == expected


@pytest.mark.parametrize(
    ("rows_of", "spec"),
    [
        (lambda words: tf.reshape(words, [-1, 2048]), SENTENCES),
        (lambda words: tf.gather_nd(words, tf.where(words[..., 0] > 0)), SENTENCES),
        (lambda words: tf.gather(words[:, 0], tf.range(128 * tf.shape(words)[0]) // 128), SENTENCES),
        (lambda words: tf.concat(tf.unstack(words, axis=1), 0), SENTENCES),
        (lambda words: words.flat_values, tf.RaggedTensorSpec([None, None, 2048], ragged_rank=1)),
    ],
)
def test_a_layer_that_has_a_row_for_each_word_is_not_taken_to_have_few(rows_of, spec):
    assert not is_factored(rows_of, spec, GIGABIT, rows=32)


@pytest.fixture(scope="module")
def of_plain_keras(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("alone"), worker=1) as cluster:
        finish(cluster.start_all(SCRIPT))
    return weights_of(cluster.tasks[0])


@pytest.mark.parametrize("shares_a_node", ["000", "101"])
def test_workers_that_send_operands_equal_one_process(tmp_path, of_plain_keras, shares_a_node):
    with Cluster(tmp_path, worker=3) as cluster:
        workers = [
            cluster.start("worker", index, SCRIPT, TENSORHOP_SHARED_MEMORY=shares, **DISTRIBUTE)
            for index, shares in enumerate(shares_a_node)
        ]
        finish(workers)
    kinds = ["Conv2DBackpropFilter", "MatMul", "MatMul"]
    assert json.loads(re.search("chosen (.*)", workers[0].log)[1]) == [[5, kinds], [12, kinds]]
    assert "whole batches" not in workers[0].log
    np.testing.assert_allclose(weights_of(workers[0]), of_plain_keras, rtol=0, atol=1e-5)
    assert all(np.array_equal(weights_of(workers[0]), weights_of(other)) for other in workers[1:])
