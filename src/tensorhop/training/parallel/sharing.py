"""What makes an ordinary step, run on a share of a batch, do what it would do on the whole batch.

While the step is traced, the few places where rows meet are replaced: the gradient tape, losses and batch
normalization. The model, its optimizers and the script's own code see one process and no strategy.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any, Iterator

import tensorflow as tf

from tensorhop.training import internals, models, variables
from tensorhop.training.parallel import strategies
from tensorhop.training.parallel.draws import Draws
from tensorhop.training.parallel.exchange import Exchange, Rule, Unshareable, zero_unless
from tensorhop.training.parallel.sketches import sketched_if
from tensorhop.training.patching import replaced

_as_written = tf.autograph.experimental.do_not_convert


def syncs_batch_norm() -> bool:
    """False if the user has chosen that each replica normalizes by its own rows."""
    return os.environ.get("TENSORHOP_SYNC_BATCH_NORM") != "0"


class Sharing:
    """Also records, by name, what the self-check compares. For the whole batch that is nearly all that it does."""

    def __init__(self, exchange: Exchange, static_rows: int | None, gain: int) -> None:
        """`gain` multiplies the gradients of a step that never asks how many replicas there are."""
        self._exchange, self.draws, self._gain = exchange, Draws(exchange, static_rows), gain
        self._is_shared = exchange.replicas > 1
        self._is_differentiating = False
        self._tapes = 0
        self.gradients: dict[str, list[Any]] = {}
        #: The names of the weights that each of those gradients is of.
        self.weights: dict[str, list[str]] = {}
        self.slices: dict[str, Any] = {}
        self.losses: dict[str, Any] = {}
        self.is_gain_used = self.has_synced_norm = False

    @contextlib.contextmanager
    def active(self, syncs_norm: bool) -> Iterator[None]:
        gradient = tf.GradientTape.gradient

        def summed(
            tape: Any, target: Any, sources: Any, output_gradients: Any = None, *args: Any, **options: Any
        ) -> Any:
            return self._gradient(
                lambda seeds: gradient(tape, target, sources, seeds, *args, **options),
                target,
                sources,
                output_gradients,
            )

        with contextlib.ExitStack() as stack:
            stack.enter_context(internals.functions_inlined())
            stack.enter_context(replaced(tf.GradientTape, gradient=_as_written(summed)))
            if strategies.is_ours:
                count = property(_as_written(lambda _: self._one_replica()))
                stack.enter_context(replaced(internals.strategy_class(), num_replicas_in_sync=count))
            for package in internals.kerases():
                stack.enter_context(self._losses_weighted(models.public(package)))
                if syncs_norm:
                    stack.enter_context(internals.moments_replaced(package, self._moments))
            if syncs_norm:
                stack.enter_context(self._fused_norm_replaced())
            yield

    def _one_replica(self) -> int:
        self._gain = 1
        return 1

    # Gradients are summed as they leave the tape, so whatever the script then does with them, it does with the sums.

    def _gradient(self, differentiate: Any, target: Any, sources: Any, given_seeds: Any) -> Any:
        exchange = self._exchange
        if self._is_differentiating or tf.executing_eagerly():  # As tf.recompute_grad does, on the way back.
            return differentiate(given_seeds)
        weights = [_variable_in(source) for source in tf.nest.flatten(sources)]
        is_of_weights = any(weight is not None for weight in weights)
        if not exchange.is_outermost():
            if self._is_shared and is_of_weights:
                raise Unshareable("it takes a gradient inside a conditional, a loop or XLA")
            return differentiate(given_seeds)

        self._tapes += 1
        name, targets = f"gradient {self._tapes}", [_dense(each) for each in tf.nest.flatten(target)]
        # A tape adds up a target that has a value for each row.
        default = Rule.MEAN if all(each.shape.rank == 0 for each in targets) else Rule.SUM
        factor = (exchange.factor(name, default) if self._is_shared else 1.0) * (self._gain if is_of_weights else 1)
        self.is_gain_used |= is_of_weights and self._gain > 1
        given = [None] * len(targets) if given_seeds is None else tf.nest.flatten(given_seeds)
        seeds = [
            (tf.ones_like(each) if seed is None else seed) * tf.cast(factor, each.dtype)
            for each, seed in zip(targets, given)
        ]
        self._is_differentiating = True
        try:
            result = differentiate(seeds)
        finally:
            self._is_differentiating = False

        gradients = tf.nest.flatten(result)
        chosen = [index for index, pair in enumerate(zip(gradients, weights)) if not any(x is None for x in pair)]
        if chosen:
            totals = self._sum(name, [(gradients[index], weights[index]) for index in chosen])
            self.gradients[name] = [sketched_if(exchange.is_trial, total) for total in totals]
            self.weights[name] = [variables.name_of(weights[index]) for index in chosen]
            for index, total in zip(chosen, totals):
                gradients[index] = self._unless_trial(total)
        return tf.nest.pack_sequence_as(result, gradients)

    def _sum(self, name: str, pairs: list[tuple[Any, Any]]) -> list[Any]:
        totals = [gradient for gradient, _ in pairs]
        sparse = [index for index, gradient in enumerate(totals) if isinstance(gradient, tf.IndexedSlices)]
        dense = [index for index in range(len(pairs)) if index not in sparse]
        if dense and self._is_shared:
            summed = self._exchange.sum_all([tf.reshape(totals[index], pairs[index][1].shape) for index in dense])
            for index, total in zip(dense, summed):
                totals[index] = total
        # Lookups begin a model, so their gradients come last, and no other exchange must wait behind them.
        for index in sparse:
            label = f"slices {index} of {name}"
            if self._is_shared:
                totals[index].values.set_shape([None, *pairs[index][1].shape[1:]])
                totals[index] = self._exchange.join(totals[index], label)
            self.slices[label] = tf.size(totals[index].indices)
        return totals

    def _unless_trial(self, gradient: Any) -> Any:
        if isinstance(gradient, tf.IndexedSlices):
            return tf.IndexedSlices(self._unless_trial(gradient.values), gradient.indices, gradient.dense_shape)
        return zero_unless(~self._exchange.is_trial, gradient)

    # Each term of a loss is turned into this replica's estimate of the whole batch's, so that all are alike means.

    @contextlib.contextmanager
    def _losses_weighted(self, keras: Any) -> Iterator[None]:
        call, add_loss = keras.losses.Loss.__call__, keras.layers.Layer.add_loss

        def weighted_call(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
            value = call(loss, y_true, y_pred, sample_weight)
            if not self._is_term(value) or value.shape.rank != 0:
                return value
            divisor = _divisor(loss, y_pred, sample_weight) if self._is_shared else None
            if divisor is not None:
                whole = self._exchange.sum(divisor) * self._exchange.fraction
                value *= tf.cast(tf.math.divide_no_nan(divisor, whole), value.dtype)
            return self._term(value)

        def weighted_add_loss(layer: Any, *args: Any, **options: Any) -> Any:
            args, options = tf.nest.map_structure(lambda x: self._term(x) if self._is_term(x) else x, (args, options))
            return add_loss(layer, *args, **options)

        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(keras.losses.Loss, __call__=_as_written(weighted_call)))
            stack.enter_context(replaced(keras.layers.Layer, add_loss=_as_written(weighted_add_loss)))
            yield

    def _is_term(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor) and value.dtype.is_floating and self._exchange.is_outermost()

    def _term(self, value: Any) -> Any:
        exchange, name = self._exchange, f"loss {len(self.losses) + 1}"
        if self._is_shared:
            value *= tf.cast(tf.math.divide_no_nan(exchange.factor(name, Rule.MEAN), exchange.fraction), value.dtype)
        self.losses[name] = tf.reduce_sum(tf.cast(value, tf.float32))
        return value

    # Batch normalization takes its statistics from the whole batch.

    def _moments(self, inputs: Any, axes: Any, keepdims: bool, mask: Any) -> tuple[Any, Any]:
        axes, self.has_synced_norm = list(axes), True
        if mask is None:
            mean, variance = tf.nn.moments(inputs, axes, keepdims=True)
            count = tf.size(inputs, tf.int64) // tf.size(mean, tf.int64)
        else:
            counted = tf.broadcast_to(tf.cast(mask, inputs.dtype)[..., None], tf.shape(inputs))
            count = tf.reduce_sum(counted, axes, keepdims=True)
            mean = tf.math.divide_no_nan(tf.reduce_sum(inputs * counted, axes, keepdims=True), count)
            variance = tf.math.divide_no_nan(tf.reduce_sum((inputs - mean) ** 2 * counted, axes, keepdims=True), count)
        # One exchange gives both, and in double precision a large mean does not drown a small variance.
        count, mean, variance = (tf.cast(each, tf.float64) for each in (count, mean, variance))
        count, first, second = tf.unstack(
            self._exchange.sum(tf.stack([tf.ones_like(mean), mean, variance + mean**2]) * count), 3
        )
        mean = tf.math.divide_no_nan(first, count)
        moments = mean, tf.maximum(tf.math.divide_no_nan(second, count) - mean**2, 0)
        mean, variance = (tf.cast(each if keepdims else tf.squeeze(each, axes), inputs.dtype) for each in moments)
        return mean, variance

    @contextlib.contextmanager
    def _fused_norm_replaced(self) -> Iterator[None]:
        """Keras 2 normalizes images with one operation, which also gives the next moving statistics."""
        fused = tf.compat.v1.nn.fused_batch_norm

        def normalize(x: Any, scale: Any, offset: Any, **options: Any) -> Any:
            # LayerNormalization uses it too, within each row, and does not say whether it is training.
            if not options.get("is_training"):
                return fused(x, scale, offset, **options)
            channel = 1 if options.get("data_format", "NHWC").startswith("NC") else x.shape.rank - 1
            axes = [axis for axis in range(x.shape.rank) if axis != channel]
            values = tf.cast(x, scale.dtype)
            mean, variance = self._moments(values, axes, True, None)
            scale, offset = (tf.reshape(each, tf.shape(mean)) for each in (scale, offset))
            y = tf.nn.batch_normalization(values, mean, variance, offset, scale, max(options["epsilon"], 1.001e-5))
            count = tf.cast(tf.size(x) // tf.size(mean) // tf.shape(x)[0], y.dtype)
            count *= tf.cast(self._exchange.seat.total, y.dtype)
            mean, variance = tf.squeeze(mean, axes), tf.squeeze(variance, axes) * count / tf.maximum(count - 1, 1)
            rate = options.get("exponential_avg_factor")
            if rate is not None:
                mean = (1 - rate) * options["mean"] + rate * mean
                variance = (1 - rate) * options["variance"] + rate * variance
            return tf.cast(y, x.dtype), mean, variance

        with contextlib.ExitStack() as stack:
            # Keras reaches it by the second path, where TensorFlow 2.11 has another copy of the module.
            for module in {tf.compat.v1.nn, importlib.import_module("tensorflow.compat.v2").compat.v1.nn}:
                stack.enter_context(replaced(module, fused_batch_norm=_as_written(normalize)))
            yield


def _variable_in(source: Any) -> Any:
    return source if isinstance(source, tf.Variable) or models.is_a(source, "Variable", "KerasVariable") else None


def _dense(target: Any) -> Any:
    return variables.unwrapped(target) if _variable_in(target) is not None else tf.convert_to_tensor(target)


def _divisor(loss: Any, y_pred: Any, sample_weight: Any) -> Any:
    """What Keras divides this loss's sum by, unless that is in proportion to the rows."""
    mask = internals.mask_of(y_pred)
    weights = None if mask is None else tf.cast(mask, tf.float32)
    if loss.reduction == "mean_with_sample_weight" and sample_weight is not None:
        given = tf.cast(sample_weight, tf.float32)
        weights = given if weights is None else weights * tf.reshape(given, [tf.shape(weights)[0], -1])
    return None if weights is None or loss.reduction == "sum" else tf.reduce_sum(weights)
