"""Where the rows of each replica's sparse gradient belong in the whole batch's."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

#: An exchange's key is tied to one shape, so rows are padded, by at most a quarter, to one of these numbers.
ROOMS = [quarters << power for power in range(36) for quarters in range(4, 8)]


class Layout(NamedTuple):
    #: Those of the whole batch's gradient.
    indices: Any
    #: Where each replica's rows begin among them.
    offsets: Any
    #: For each replica, the place of each row, or -1 for padding.
    places: Any


def lay_out(looked_up: Any, counts: Any, may_overlay: Any) -> Layout:
    """`looked_up` has each replica's indices, of which so many count.

    They are laid over one another only if each replica's are the first of the longest's. End to end they still add up
    to the right gradient.
    """
    steps = tf.range(tf.shape(looked_up, tf.int64)[1])
    is_counted, longest = steps < counts[:, None], tf.argmax(counts)
    is_overlaid = may_overlay & tf.reduce_all(tf.equal(looked_up, looked_up[longest]) | ~is_counted)
    offsets = tf.cumsum(counts, exclusive=True) * tf.cast(~is_overlaid, tf.int64)
    gives_indices = ~is_overlaid | tf.equal(tf.range(tf.size(counts, tf.int64)), longest)
    indices = tf.gather_nd(looked_up, tf.where(is_counted & gives_indices[:, None]))
    return Layout(indices, offsets, tf.where(is_counted, offsets[:, None] + steps, -1))


def room_for(rows: Any) -> tuple[Any, Any]:
    """The index and the length of the least of `ROOMS` that holds them."""
    rooms = tf.constant(ROOMS, tf.int64)
    index = tf.reduce_sum(tf.cast(rooms < rows, tf.int64))
    return index, rooms[index]


def padded(rows: Any, before: Any, room: Any) -> Any:
    """The rows among zeros, `room` in all."""
    margins = [tf.cast(before, tf.int64), room - before - tf.shape(rows, tf.int64)[0]]
    return tf.pad(rows, [margins, *[[tf.constant(0, tf.int64)] * 2] * (rows.shape.rank - 1)])
