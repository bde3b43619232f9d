"""Trains each case with training.fit, and with Keras's own fit on one replica. Writes both outcomes to results.json.

Arguments: "workers" or "devices", then the cases as KERAS:NAME.
"""

import contextlib
import importlib
import io
import json
import sys
import warnings
from pathlib import Path

import tensorflow as tf
from cases import CASES

from tensorhop import task, training
from tensorhop.training import models, variables

IS_OLD = tf.__version__ < "2.16"  # Its only Keras is Keras 2.

if sys.argv[1] == "devices":
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"])
else:
    strategy = training.strategy()


def outcome(model, history, compare):
    curves = {name: list(map(float, curve)) for name, curve in history.history.items() if name in (compare or [name])}
    return {"weights": [variables.read(weight).tolist() for weight in models.weights(model)], "history": curves}


results, references = {}, []
for label in sys.argv[2:]:
    package, name = label.split(":")
    if package == "keras" and IS_OLD:
        continue
    keras = tf.keras if IS_OLD else importlib.import_module(package)
    build, arguments = CASES[name](keras)
    keras.utils.set_random_seed(1)
    with strategy.scope():
        model = build()
    initial = model.get_weights() if model.built else None
    options = {"epochs": 2, "verbose": 0, **arguments()}
    compare, changes = options.pop("compare", None), options.pop("reference", {})
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()) as said:
        warnings.simplefilter("error", training.TrainingWarning)
        results[label] = {"ours": outcome(model, training.fit(model, **options), compare)}
    results[label]["said"] = said.getvalue()
    references.append((label, build, initial, {**options, **arguments(), **changes}, compare))
    print(label, flush=True)

for label, build, initial, options, compare in references[task.index :: len(task.cluster["worker"])]:
    model = build()
    if initial:
        model.set_weights(initial)
    history = model.fit(**{name: value for name, value in options.items() if name not in ("compare", "reference")})
    results[label]["keras"] = outcome(model, history, compare)
Path("results.json").write_text(json.dumps(results))
