"""Shuffled minibatches of a rollout, inside compiled code."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.rollout import Tree
from tutelage.core.statistics import counted

Carry = TypeVar("Carry")


def sequences(tree: Tree, length: int) -> Tree:
    """Cuts arrays shaped (time, stream, ...) into (length, sequence, ...), padding with zeros."""

    def cut(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -len(array) % length)] + [(0, 0)] * (array.ndim - 1))
        pieces = len(padded) // length
        by_piece = padded.reshape(pieces, length, *array.shape[1:])
        return by_piece.swapaxes(0, 1).reshape(length, pieces * array.shape[1], *array.shape[2:])

    return jax.tree.map(cut, tree)


def shuffled(usable: Array, key: Array) -> Array:
    """Returns the indices at which `usable` holds, in random order, followed by zeros.

    Sorting random numbers would take as long as several gradient steps on a CPU. Odd multipliers and
    xor-shifts are each one-to-one on the integers below a power of two, so rounds of them shuffle.
    """
    bits = max((len(usable) - 1).bit_length(), 2)
    order = jnp.arange(2**bits, dtype=jnp.uint32)
    for multiplier, offset in jax.random.bits(key, (4, 2)):
        order = (order * (multiplier | 1) + offset) % 2**bits
        order ^= order >> (bits // 2)
    keep = jnp.pad(usable, (0, 2**bits - len(usable)))[order]
    positions = jnp.where(keep, jnp.cumsum(keep) - 1, len(usable))
    return jnp.zeros(len(usable), jnp.int32).at[positions].set(order.astype(jnp.int32), mode="drop")


def for_each_batch(
    update: Callable[[Carry, Tree], tuple[Carry, dict[str, Array]]],
    carry: Carry,
    data: Tree,
    usable: Array,
    batch_size: int,
    epochs: int,
    key: Array,
) -> tuple[Carry, dict[str, Array]]:
    """Runs `update` on minibatches of the usable sequences for some epochs, and returns its carry and mean metrics.

    `data` is shaped (length, sequence, ...). A last minibatch that would be short is filled from the shuffle's start.
    """
    size = min(batch_size, len(usable))
    count = usable.sum()
    batches = (count + size - 1) // size
    orders = jax.vmap(shuffled, (None, 0))(usable, jax.random.split(key, epochs))

    @jax.jit  # so that it is traced once, though used twice
    def next_update(index: Array, carry: Carry) -> tuple[Carry, dict[str, Array]]:
        chosen = orders[index // batches, (index % batches * size + jnp.arange(size)) % count]
        return update(carry, jax.tree.map(lambda array: array[:, chosen], data))

    metrics = jax.eval_shape(next_update, jnp.int32(0), carry)[1]

    def accumulate(index: Array, totals: tuple[Carry, Array]) -> tuple[Carry, Array]:
        carry, latest = next_update(jnp.asarray(index, jnp.int32), totals[0])
        return carry, totals[1] + counted(metrics, jnp.stack([latest[name] for name in metrics]))

    carry, (sums, counts) = jax.lax.fori_loop(0, epochs * batches, accumulate, (carry, jnp.zeros((2, len(metrics)))))
    return carry, dict(zip(metrics, jnp.where(batches > 0, sums / counts, 0.0), strict=True))
