"""training.fit on several replicas gives the weights and the curves of Keras's own fit on one."""

import json
import os

import numpy as np
import pytest

from tests.client.software import supplies
from tests.thorough import IS_THOROUGH
from tests.training.hand_launch import SCRIPTS, Cluster, finish

pytestmark = pytest.mark.tensorflow

BOTH = [
    "uneven_batches_clipping_regularizers_and_validation",
    "synchronized_batch_norm_with_an_idle_replica",
    "large_weights_that_get_one_and_the_same_gradient",
    "arrays_sample_weights_and_steps_per_execution",
    "repeated_shuffle_and_callbacks",
    "custom_step_with_two_optimizers",
    "embeddings_named_inputs_and_a_summed_loss",
    "unbuilt_model_generator_and_weight_averaging",
    "loss_scaling_and_eager_steps",
    "loss_scaling_and_a_py_dataset",
]
KERAS_3 = [f"keras:{name}" for name in [*BOTH, "gradient_accumulation", "a_dataset_for_each_worker"]]
KERAS_2 = [f"tf_keras:{name}" for name in [*BOTH, "batch_norm_of_images", "legacy_optimizer"]]
# The test run's time allows only these on each of two versions of Keras 2.
SOME_OF_KERAS_2 = KERAS_2 if IS_THOROUGH else [*KERAS_2[:3], *KERAS_2[-2:]]
ON_DEVICES = [*KERAS_3[:2], KERAS_2[1]]


def train(folder, mode, workers, labels, **options):
    with Cluster(folder, worker=workers) as cluster:
        tasks = cluster.start_all(SCRIPTS / "equality.py", mode, *labels, **options)
        finish(tasks)
    return [json.loads((task.channel / "results.json").read_text()) for task in tasks]


def assert_equal_to_keras(results, label):
    if "TENSORHOP_TEST_PYTHON" in os.environ and label not in results[0]:
        pytest.skip("this TensorFlow has no Keras 3")
    (expected,) = (worker[label]["keras"] for worker in results if "keras" in worker[label])
    assert ("whole batches" in results[0][label]["said"]) == ("eager" in label)
    for worker in results:
        found = worker[label]["ours"]
        for ours, theirs in zip(found["weights"], expected["weights"], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)
        assert found["history"].keys() == expected["history"].keys()
        for name, curve in expected["history"].items():
            np.testing.assert_allclose(found["history"][name], curve, rtol=0, atol=1e-5, err_msg=name)


@pytest.fixture(scope="module")
def on_workers(tmp_path_factory):
    return train(tmp_path_factory.mktemp("workers"), "workers", 2, KERAS_3 + SOME_OF_KERAS_2)


@pytest.fixture(scope="module")
def on_devices(tmp_path_factory):
    return train(tmp_path_factory.mktemp("devices"), "devices", 1, ON_DEVICES)


@pytest.fixture(scope="module")
def on_the_oldest(tmp_path_factory):
    python = supplies.virtualenv("python=3.9", "tensorflow-cpu==2.11.*", "numpy<2") / "bin/python"
    return train(tmp_path_factory.mktemp("oldest"), "workers", 2, SOME_OF_KERAS_2, python=python)


@pytest.mark.parametrize("label", SOME_OF_KERAS_2)
def test_two_workers_on_tensorflow_2_11(on_the_oldest, label):
    assert_equal_to_keras(on_the_oldest, label)


@pytest.mark.parametrize("label", KERAS_3 + SOME_OF_KERAS_2)
def test_two_workers(on_workers, label):
    assert_equal_to_keras(on_workers, label)


@pytest.mark.parametrize("label", ON_DEVICES)
@pytest.mark.thorough
def test_three_devices_of_one_worker(on_devices, label):
    assert_equal_to_keras(on_devices, label)
