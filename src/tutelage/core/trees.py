"""Trees of arrays as flat, named arrays, which is how files hold them."""

from collections.abc import Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.core.errors import UsageError
from tutelage.core.rollout import Array, Tree

Arrays = dict[str, np.ndarray]
Like = TypeVar("Like")


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def to_arrays(tree: Tree) -> Arrays:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def from_arrays(like: Like, arrays: Mapping[str, np.ndarray]) -> Like:
    """A tree with the structure and shapes of `like` and the values of `arrays`."""
    expected = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(like)}
    for name in sorted(expected.keys() | arrays.keys()):
        stored, needed = (
            f"{side[name].dtype} of shape {side[name].shape}" if name in side else "absent"
            for side in (arrays, expected)
        )
        if stored != needed:
            raise UsageError(f"The stored arrays do not fit: {name} is {stored} in the file but {needed} here.")
    return jax.tree.unflatten(jax.tree.structure(like), [jax.device_put(arrays[name]) for name in expected])


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `prefixed`, leaving other arrays out."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`condition` covers the first axes of every array."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(condition.reshape(condition.shape + (1,) * (jnp.ndim(a) - condition.ndim)), a, b)

    return jax.tree.map(where, chosen, otherwise)


def byte_size(tree: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
