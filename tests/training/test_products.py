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


@pytest.mark.parametrize(
    ("speeds", "rows", "words", "replicas", "is_factored"),
    [
        (GIGABIT, 512, 1, 2, True),
        (FAST, 512, 1, 2, False),
        (FAST, 32, 1, 2, True),
        (GIGABIT, 32, 128, 2, False),
        (GIGABIT, 4096, 1, 16, False),
    ],
)
def test_operands_are_sent_only_where_that_saves_time(speeds, rows, words, replicas, is_factored):
    kernel, found = tf.Variable(tf.ones((2048, 2048))), {}

    @tf.function(autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(tf.reshape(x, [-1, 2048]) @ kernel))
        found.update(products.worth_sending([tape.gradient(loss, kernel)], costs_of(speeds, None, rows, replicas)))

    step.get_concrete_function(tf.TensorSpec([None, words, 2048]))
    assert bool(found) == is_factored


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
