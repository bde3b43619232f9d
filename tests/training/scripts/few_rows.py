"""A plain script with large kernels, a large table and few rows. It tells which traces sent operands for gradients."""

import json

import keras
import numpy as np
import tensorflow as tf

from tensorhop.training.parallel.transport import products, speeds

measure, choose, chosen = speeds.measure, products.worth_sending, []


def as_on_a_slow_link(team):
    measured = measure(team)
    assert 0 < measured.per_multiplication < measured.per_byte < 1e-4
    return measured._replace(per_byte=1.0)


def noted(gradients, costs):
    found = choose(gradients, costs)
    chosen.append([costs.rows, sorted(product.operation.type for product in found.values())])
    return found


speeds.measure, products.worth_sending = as_on_a_slow_link, noted


class BrightPixels(keras.layers.Layer):
    """Its kernel is applied to a number of rows that depends on the data, and differs between replicas."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1024, "tanh")

    def call(self, images):
        pixels = tf.reshape(images, [-1, 256])
        bright = tf.where(pixels[:, 0] > 0)[:, 0]
        return tf.math.unsorted_segment_sum(self.dense(tf.gather(pixels, bright)), bright // 4, tf.shape(images)[0])


keras.utils.set_random_seed(0)
x, words, y = np.random.normal(size=(26, 4, 4, 128)), np.random.randint(-9, 9, (26, 3)), np.random.normal(size=26)
inputs = [keras.Input((4, 4, 128)), keras.Input((3,), dtype="int64")]
bright = BrightPixels()(keras.layers.Conv2D(256, 3, strides=2, padding="same", activation="tanh")(inputs[0]))
looked_up = keras.layers.Flatten()(keras.layers.Embedding(1 << 16, 64)(inputs[1]))
hidden = keras.layers.Dense(256, "tanh")(keras.layers.Concatenate()([bright, looked_up]))
model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
model.compile(keras.optimizers.SGD(0.01, global_clipnorm=5.0), "mse")
model.train_on_batch([x[:5], words[:5]], y[:5])
# The last batch has fewer rows than there are workers.
model.fit([x, words], y, batch_size=12, epochs=2, shuffle=False, verbose=0)
np.savez("weights.npz", *model.get_weights())
print("chosen", json.dumps(chosen))
