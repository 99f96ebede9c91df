"""A guide's state, held in the one form in which a checkpoint can bring it back."""

import jax
import jax.numpy as jnp
import numpy as np

from tutelage.core.errors import UsageError
from tutelage.core.rollout import Array, Tree


def copied(state: Tree) -> Tree:
    """Returns a state that may be changed in place. Each leaf that is not a JAX array becomes a new NumPy array."""
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else np.array(leaf), state)


def conformed(state: Tree, before: Tree, guide: str) -> Tree:
    """Returns the state that `annotate` gave, with each array of the same library and dtype as before."""
    rule = (
        "It must keep the structure, shapes and kinds of number that `initial_state` gave, or it could not be resumed."
    )
    if jax.tree.structure(state) != jax.tree.structure(before):  # type: ignore[operator]
        raise UsageError(f"The state of {guide} has changed its structure. {rule}")

    def conform(path: tuple, leaf: Array, old: Array) -> Array:
        leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
        if (
            leaf.shape != old.shape
            or old.dtype.kind not in "biuf"
            or not np.can_cast(leaf.dtype, old.dtype, "same_kind")
        ):
            change = f"from {old.dtype} of shape {old.shape} to {leaf.dtype} of shape {leaf.shape}"
            raise UsageError(f"In {guide}, state{jax.tree_util.keystr(path)} went {change}. {rule}")
        return jnp.asarray(leaf, old.dtype) if isinstance(old, jax.Array) else np.asarray(leaf, old.dtype)

    return jax.tree.map_with_path(conform, state, before)
