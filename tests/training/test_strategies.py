"""How the workers are connected, whether by a strategy or by `distribute`."""

import pytest

from tests.training.hand_launch import Cluster, finish

pytestmark = pytest.mark.tensorflow

SCRIPT = """
from tensorflow.python.eager import context
from tensorhop.training.parallel import strategies
strategies.{connect}()
print("chunk", context.context()._collective_ops_server_def.default_session_config.experimental.recv_buf_max_chunk)
"""


@pytest.mark.parametrize("connect", ["strategy", "connect"])
def test_workers_send_a_tensor_in_large_chunks(tmp_path, connect):
    script = tmp_path / "connect.py"
    script.write_text(SCRIPT.format(connect=connect))
    with Cluster(tmp_path, worker=2) as cluster:
        finish(cluster.start_all(script))
    assert all("chunk 1048576\n" in worker.log for worker in cluster.tasks)


LARGE_VARIABLE = """
import numpy as np, tensorflow as tf
from tensorhop import task, training
with training.strategy().scope():
    table = tf.Variable(lambda: tf.reshape(tf.range(5_000_001.0) + task.index, (3, -1)))
    loaded = tf.Variable(np.ones(5_000_000, "float32") if task.is_chief else tf.zeros(5_000_000))
assert np.array_equal(table.numpy(), np.arange(5_000_001).reshape(3, -1)) and loaded.numpy().all()
"""


def test_a_large_variable_begins_with_the_chiefs_value(tmp_path):
    script = tmp_path / "large.py"
    script.write_text(LARGE_VARIABLE)
    with Cluster(tmp_path, worker=2) as cluster:
        finish(cluster.start_all(script))
