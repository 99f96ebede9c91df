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


def _signature(array: Array | None) -> str:
    return "absent" if array is None else f"{array.dtype} of shape {array.shape}"


def to_arrays(tree: Tree) -> Arrays:
    """Returns a tree's leaves as NumPy arrays, each named by its path."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def from_arrays(like: Like, arrays: Mapping[str, np.ndarray]) -> Like:
    """Returns a tree with the structure and shapes of `like` and the values of `arrays`. NumPy leaves stay so."""
    expected = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(like)}
    for name in sorted(expected.keys() | arrays.keys()):
        stored, needed = _signature(arrays.get(name)), _signature(expected.get(name))
        if stored != needed:
            raise UsageError(f"The stored arrays do not fit: {name} is {stored} in the file but {needed} here.")
    leaves = [
        np.array(arrays[name]) if isinstance(leaf, np.ndarray) else jax.device_put(arrays[name])
        for name, leaf in expected.items()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Returns the arrays with "prefix/" before each name."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Returns the arrays whose names start with "prefix/", without it. The inverse of `prefixed`."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """Returns `jnp.where` of two trees, for a `condition` that covers the first axes of every array."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(condition.reshape(condition.shape + (1,) * (jnp.ndim(a) - condition.ndim)), a, b)

    return jax.tree.map(where, chosen, otherwise)


def byte_size(tree: Tree) -> int:
    """Returns the number of bytes in a tree's arrays."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
