"""Gradients that cost less to compute again than to send.

A kernel's gradient is a product of its layer's inputs and of the gradient of its outputs. With many weights and few
rows, those two are far smaller than their product. Every replica can then take the others' rows of them, and multiply
the whole batch's itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Sequence

import tensorflow as tf

from tensorhop.training.parallel.transport import lookups
from tensorhop.training.parallel.transport.speeds import Speeds

#: A smaller gradient is not worth an exchange of its own.
LEAST_WEIGHTS = 1 << 18
# Sending overlaps the backward pass, so only a part of its time is saved.
_MARGIN = 2
_REPEATING = ("Tile", "BroadcastTo")
# No one input of these tells their output's length.
_COMBINING = ("GatherV2", "GatherNd", "CropAndResize", "ConcatV2")
_OF_A_CONVOLUTION = ("strides", "padding", "explicit_paddings", "data_format", "dilations")


@dataclass(frozen=True)
class Product:
    operation: Any
    #: The layer's inputs, and the gradient of its outputs. Both have one length.
    operands: tuple[Any, Any]
    #: The length that they are expected to have for a whole batch.
    length: float

    @property
    def bytes(self) -> int:
        """Of the whole batch's operands."""
        return int(self.length * sum(_width(each) * each.dtype.size for each in self.operands))

    def of(self, inputs: Any, gradients: Any) -> Any:
        """The same product of other rows. Rows of zeros add nothing to it."""
        if self.operation.type == "MatMul":
            return tf.matmul(inputs, gradients, transpose_a=True)
        options = {name: self.operation.get_attr(name) for name in _OF_A_CONVOLUTION}
        sizes = self.operation.inputs[1]
        return tf.raw_ops.Conv2DBackpropFilter(input=inputs, filter_sizes=sizes, out_backprop=gradients, **options)

    def multiplications(self, weights: int) -> float:
        """For a whole batch. A convolution uses each weight at every position of its output."""
        gradients = self.operands[1]
        is_channels_first = self.operation.type != "MatMul" and self.operation.get_attr("data_format") == b"NCHW"
        return self.length * weights * _width(gradients) / int(gradients.shape[1 if is_channels_first else -1])


@dataclass(frozen=True)
class Costs:
    speeds: Speeds
    #: The trace's inputs that have a row for each example, and how many a whole batch has.
    batch: Sequence[Any]
    rows: int
    replicas: int
    #: What a byte of a gradient, and one of the operands, costs to send, beside one of a sum in 32 bits.
    of_gradient: float
    of_operands: float

    def favour(self, product: Product, weights: int) -> bool:
        saved = weights * tf.float32.size * self.of_gradient - product.bytes * self.of_operands
        added = product.multiplications(weights) * (1 - 1 / self.replicas)
        return bool(saved * self.speeds.per_byte > _MARGIN * added * self.speeds.per_multiplication)


def worth_sending(gradients: Sequence[Any], costs: Costs) -> dict[int, Product]:
    """By their index, those of the gradients in a trace whose operands should be sent in their place."""
    lengths, found = _lengths(gradients[0].graph, costs.batch, costs.rows), {}
    for index, gradient in enumerate(gradients):
        weights, operation = gradient.shape.num_elements(), gradient.op
        while operation.type == "Reshape":
            operation = operation.inputs[0].op
        operands = _operands(operation) if weights >= LEAST_WEIGHTS and gradient.dtype == tf.float32 else None
        if operands and operands[0].name in lengths and _has_free_length(operands[1]):
            product = Product(operation, operands, lengths[operands[0].name])
            if costs.favour(product, weights):
                found[index] = product
    return found


def _operands(operation: Any) -> tuple[Any, Any] | None:
    if operation.type == "MatMul" and operation.get_attr("transpose_a") and not operation.get_attr("transpose_b"):
        return operation.inputs[0], operation.inputs[1]
    return (operation.inputs[0], operation.inputs[2]) if operation.type == "Conv2DBackpropFilter" else None


def _lengths(graph: Any, batch: Sequence[Any], rows: int) -> dict[str, float]:
    """By name, the greatest length that tensors are likely to have for so many `rows`. Only speed depends on it."""
    lengths = {tensor.name: float(rows) for tensor in batch if _has_free_length(tensor)}
    for operation in graph.get_operations():
        known = [tensor for tensor in operation.inputs if tensor.name in lengths]
        free = [tensor for tensor in operation.inputs if not tensor.shape.is_fully_defined()]
        if not known or operation.type in _REPEATING or (operation.type in _COMBINING and len(known) < len(free)):
            continue
        for output in filter(_has_free_length, operation.outputs):
            lengths[output.name] = _length_of(output, [(lengths[each.name], _width(each)) for each in known])
    return lengths


def _length_of(output: Any, inputs: Sequence[tuple[float, int]]) -> float:
    """From the length and the width of each of its operation's inputs."""
    operation, (length, width) = output.op, max(inputs)
    if operation.type == "Reshape":
        return length * width / _width(output)
    if operation.type == "Where":
        return length * width
    is_stacked = operation.type == "ConcatV2" and tf.get_static_value(operation.inputs[-1]) == 0
    return sum(length for length, _ in inputs) if is_stacked else length


def _has_free_length(tensor: Any) -> bool:
    """Whether its first dimension, and no other, is unknown."""
    return bool(tensor.shape.rank and tensor.shape[0] is None and tensor.shape[1:].num_elements())


def _width(tensor: Any) -> int:
    return int(tensor.shape[1:].num_elements())


def packed(products: Sequence[Product], counts: Sequence[Any], longest: Sequence[Any]) -> Any:
    """So many rows of each one's operands, padded to the longest replica's, in one flat tensor."""
    parts = [
        tf.reshape(lookups.padded(operand[:count], 0, length), [-1])
        for product, count, length in zip(products, counts, longest)
        for operand in product.operands
    ]
    return tf.concat(parts, 0)


def multiplied(products: Sequence[Product], stacked: Any, longest: Sequence[Any]) -> list[Any]:
    """The whole batch's gradients, from what each replica has `packed`."""
    operands = [(each, length) for product, length in zip(products, longest) for each in product.operands]
    sizes = [length * _width(each) for each, length in operands]
    *parts, _ = tf.split(stacked, tf.stack([*sizes, -1]), axis=1, num=len(sizes) + 1)
    whole = [tf.reshape(part, [-1, *each.shape[1:]]) for part, (each, _) in zip(parts, operands)]
    return [product.of(*pair) for product, pair in zip(products, zip(whole[::2], whole[1::2]))]
