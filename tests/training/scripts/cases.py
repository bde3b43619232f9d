"""Ways to call fit. Each case takes a Keras, and gives a function that builds a model and one that gives arguments."""

import numpy as np
import tensorflow as tf

random = np.random.RandomState(0)
# In batches of 8 the last has 3 rows, and of the first 17 rows it has 1: fewer than there are replicas.
X = random.normal(size=(27, 5)).astype("float32")
Y = random.randint(0, 3, 27)
WEIGHTS = random.uniform(0.2, 2, 27).astype("float32")
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def batches(*arrays, rows=27):
    return tf.data.Dataset.from_tensor_slices(arrays or (X, Y)).take(rows).batch(8)


def classifier(keras, *middle, optimizer=None, loss="sparse_categorical_crossentropy", kind=None, **options):
    inputs = values = keras.Input((5,))
    for layer in [keras.layers.Dense(6, "tanh"), *middle, keras.layers.Dense(3, "softmax")]:
        values = layer(values)
    model = (kind or keras.Model)(inputs, values)
    model.compile(optimizer or keras.optimizers.SGD(0.2, momentum=0.9), loss, metrics=["accuracy"], **options)
    return model


@case
def uneven_batches_clipping_regularizers_and_validation(keras):
    def build():
        penalized = keras.layers.Dense(4, kernel_regularizer="l2", activity_regularizer="l2")
        return classifier(keras, penalized, optimizer=keras.optimizers.Adam(0.02, global_clipnorm=0.1))

    return build, lambda: {"x": batches(), "validation_data": batches(rows=17), "class_weight": {0: 3, 1: 1, 2: 0.5}}


@case
def synchronized_batch_norm_with_an_idle_replica(keras):
    def build():
        old = getattr(getattr(keras.layers, "experimental", None), "SyncBatchNormalization", None)
        # One row has no variance. Divided by the default epsilon, rounding alone moves Keras's own weights by 3e-5.
        layer = old(epsilon=0.1) if old else keras.layers.BatchNormalization(epsilon=0.1, synchronized=True)
        return classifier(keras, layer)

    # Batches of 8, 8 and 3 rows, then of 8, 8 and 1.
    return build, lambda: {"x": batches(rows=19).concatenate(batches(rows=17))}


@case
def batch_norm_of_images(keras):
    def build():
        layers = keras.layers
        return classifier(keras, layers.Reshape((3, 1, 2)), layers.BatchNormalization(epsilon=0.1), layers.Flatten())

    return build, lambda: {"x": batches()}


@case
def large_weights_that_get_one_and_the_same_gradient(keras):
    class Twins(keras.layers.Layer):
        def build(self, shape):
            self.kernels = [self.add_weight(name=name, shape=(6, 30_000), initializer="zeros") for name in "ab"]

        def call(self, values):
            wide = values @ (self.kernels[0] + self.kernels[1])
            return values + 70 * tf.reduce_mean(tf.reshape(wide, (-1, 6, 5000)), 2)

    return lambda: classifier(keras, Twins()), lambda: {"x": batches()}


@case
def arrays_sample_weights_and_steps_per_execution(keras):
    arguments = {"x": X, "y": Y, "sample_weight": WEIGHTS, "batch_size": 7, "shuffle": False, "validation_split": 0.15}
    return lambda: classifier(keras, steps_per_execution=3, weighted_metrics=[]), lambda: arguments


@case
def repeated_shuffle_and_callbacks(keras):
    class StopMidway(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            self.seen = [*getattr(self, "seen", []), logs["loss"]]
            self.model.stop_training = len(self.seen) == 12

        def on_epoch_end(self, epoch, logs):
            logs["mean_seen"] = float(np.mean(self.seen))

    def arguments():
        data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(27, seed=1).repeat().batch(8, drop_remainder=True)
        decay = keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) / 2)
        return {"x": data, "steps_per_epoch": 5, "epochs": 4, "callbacks": [StopMidway(), decay]}

    return lambda: classifier(keras), arguments


@case
def custom_step_with_two_optimizers(keras):
    class Custom(keras.Model):
        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                loss = tf.nn.compute_average_loss(keras.losses.sparse_categorical_crossentropy(y, self(x)))
            pairs = list(zip(tape.gradient(loss, self.trainable_variables), self.trainable_variables))
            self.optimizer.apply_gradients(pairs[:2])
            self.other_optimizer.apply_gradients(pairs[2:])
            self.rows.update_state(tf.shape(x)[0])
            return {"rows": self.rows.result()}

        @property
        def metrics(self):
            return [self.rows]

    def build():
        model = classifier(keras, kind=Custom)
        model.other_optimizer, model.rows = keras.optimizers.RMSprop(0.01), keras.metrics.Sum(name="rows")
        return model

    return build, lambda: {"x": batches()}


@case
def embeddings_named_inputs_and_a_summed_loss(keras):
    def build():
        inputs = {"word": keras.Input((), dtype="int32", name="word"), "x": keras.Input((5,), name="x")}
        joined = keras.layers.Concatenate()([keras.layers.Embedding(3, 2)(inputs["word"]), inputs["x"]])
        model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(joined))
        loss = keras.losses.BinaryCrossentropy(reduction="sum")
        model.compile(keras.optimizers.SGD(0.05), loss, metrics=[keras.metrics.AUC(name="auc")])
        return model

    x, y = {"word": Y.astype("int32"), "x": X}, (X[:, :1] > 0).astype("float32")
    return build, lambda: {"x": batches(x, y, rows=17), "compare": ["auc"]}


@case
def unbuilt_model_generator_and_weight_averaging(keras):
    def build():
        model = keras.Sequential([keras.layers.Dense(3, "softmax", kernel_initializer="ones")])
        optimizer = keras.optimizers.SGD(0.2, use_ema=True, ema_momentum=0.5, weight_decay=0.1)
        model.compile(optimizer, "sparse_categorical_crossentropy")
        return model

    return build, lambda: {"x": ((X[i : i + 5], Y[i : i + 5]) for i in range(20)), "steps_per_epoch": 4}


@case
def loss_scaling_and_eager_steps(keras):
    def build():
        optimizer = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.2, clipnorm=0.1))
        return classifier(keras, optimizer=optimizer, run_eagerly=True)

    return build, lambda: {"x": batches(rows=17), "epochs": 1}


@case
def loss_scaling_and_a_py_dataset(keras):
    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return X[index * 8 : index * 8 + 8], Y[index * 8 : index * 8 + 8]

    def build():
        optimizer = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.2, clipnorm=0.1))
        return classifier(keras, optimizer=optimizer)

    return build, lambda: {"x": Batches(), "shuffle": False}


@case
def gradient_accumulation(keras):
    optimizer = {"learning_rate": 0.2, "gradient_accumulation_steps": 2, "global_clipnorm": 0.1}
    return lambda: classifier(keras, optimizer=keras.optimizers.SGD(**optimizer)), lambda: {"x": batches()}


@case
def legacy_optimizer(keras):
    return lambda: classifier(keras, optimizer=keras.optimizers.legacy.Adam(0.02)), lambda: {"x": batches()}


@case
def a_dataset_for_each_worker(keras):
    def shares(context):
        # Of two workers, the second runs out a step before the first.
        size = context.get_per_replica_batch_size(8)
        examples = tf.data.Dataset.from_tensor_slices((X, Y)).take(25)
        return examples.shard(context.num_input_pipelines, context.input_pipeline_id).batch(size)

    return lambda: classifier(keras), lambda: {"x": shares, "reference": {"x": batches(rows=25)}}
