"""Your own encoder: tutelage train ppo Acrobot-v1 --network examples/network.py:Fourier"""

import math

import equinox as eqx
import jax.numpy as jnp


class Fourier(eqx.Module):
    """Adds sines of learnt projections to the inputs. It is written for one observation, with no batch axis."""

    projection: eqx.nn.Linear

    def __init__(self, shapes, key):
        """`shapes` maps each part of the observation to its shape after normalising and frame stacking."""
        self.projection = eqx.nn.Linear(sum(math.prod(shape) for shape in shapes.values()), 32, key=key)

    def __call__(self, parts):
        x = jnp.concatenate([part.ravel() for part in parts.values()])
        return jnp.concatenate([x, jnp.sin(self.projection(x))])
