"""Dense layers. They take any leading axes, and run as one two-dimensional matrix product."""

import itertools
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

CONSTANT_INPUT = 3.0


class Dense(eqx.Module):
    """A fully connected layer with orthogonal initialisation, from (..., inputs) to (..., outputs)."""

    weight: Array
    bias: Array

    def __init__(self, inputs: int, outputs: int, key: Array, gain: float = math.sqrt(2)) -> None:
        self.weight = jax.nn.initializers.orthogonal(gain)(key, (inputs, outputs))
        self.bias = jnp.zeros(outputs)

    def __call__(self, x: Array) -> Array:
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return (rows @ self.weight + self.bias).reshape(*x.shape[:-1], len(self.bias))


class MLP(eqx.Module):
    """A multilayer perceptron, from (..., inputs) to (..., outputs), with no activation after its last layer."""

    layers: list[Dense]
    activation: Callable[[Array], Array] = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        key: Array,
        output_gain: float = 1.0,
        activation: Callable[[Array], Array] = jnp.tanh,
    ) -> None:
        widths = [inputs, *hidden]
        keys = jax.random.split(key, len(widths))
        layers = [Dense(*shape, keys[index]) for index, shape in enumerate(itertools.pairwise(widths))]
        self.layers = [*layers, Dense(widths[-1], outputs, keys[-1], output_gain)]
        self.activation = activation

    @property
    def outputs(self) -> int:
        """The width of the last layer."""
        return self.layers[-1].bias.shape[0]

    def __call__(self, x: Array) -> Array:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


class NormalizedLayer(eqx.Module):
    """A dense layer with layer normalisation and ReLU, in which each unit's incoming weights have a length of 1.

    The normalisation hides the weights' size, so as they grew, each step would change less (Lyle et al., 2024).
    """

    weight: Array
    scale: Array
    offset: Array

    def __init__(self, inputs: int, outputs: int, key: Array) -> None:
        self.weight = _unit_columns(jax.nn.initializers.orthogonal()(key, (inputs, outputs)))
        self.scale = jnp.ones(outputs)
        self.offset = jnp.zeros(outputs)

    def __call__(self, rows: Array) -> Array:
        return jax.nn.relu(jax.nn.standardize(rows @ self.weight) * self.scale + self.offset)

    def constrained(self) -> "NormalizedLayer":
        """Returns the layer with its weights rescaled, which `Optimizer` asks for after each step."""
        return eqx.tree_at(lambda layer: layer.weight, self, _unit_columns(self.weight))


class NormalizedMLP(eqx.Module):
    """An MLP of normalised layers. A constant input lets them tell the size of the others (Lee et al., 2025)."""

    hidden: list[NormalizedLayer]
    last: Dense

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, key: Array, output_gain: float) -> None:
        widths = [inputs + 1, *hidden]
        keys = jax.random.split(key, len(widths))
        self.hidden = [NormalizedLayer(*shape, keys[index]) for index, shape in enumerate(itertools.pairwise(widths))]
        self.last = Dense(widths[-1], outputs, keys[-1], output_gain)

    @property
    def outputs(self) -> int:
        """The width of the last layer."""
        return self.last.bias.shape[0]

    def __call__(self, x: Array) -> Array:
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        rows = jnp.concatenate([rows, jnp.full((len(rows), 1), CONSTANT_INPUT)], -1)
        for layer in self.hidden:
            rows = layer(rows)
        return self.last(rows).reshape(*x.shape[:-1], self.outputs)

    def scaled(self, factor: Array) -> "NormalizedMLP":
        """Returns the network whose outputs are this one's times a factor."""
        return eqx.tree_at(lambda mlp: mlp.last, self, jax.tree.map(lambda array: factor * array, self.last))


def _unit_columns(weight: Array) -> Array:
    return weight * jax.lax.rsqrt((weight**2).sum(0) + 1e-12)


def with_offsets(layer: Dense, key: Array) -> Dense:
    """Returns the layer with random biases. With zero ones, a normalisation after it would hide an input's size."""
    bias = jax.random.normal(key, layer.bias.shape) * jnp.sqrt((layer.weight**2).sum(0).mean())
    return eqx.tree_at(lambda layer: layer.bias, layer, bias)


def normalized_mlp(
    inputs: int, hidden: Sequence[int], outputs: int, key: Array, output_gain: float, activation: Callable
) -> MLP:
    """Returns an MLP for an activation that includes layer normalisation (Ba et al., 2016)."""
    weights_key, bias_key = jax.random.split(key)
    mlp = MLP(inputs, hidden, outputs, weights_key, output_gain, activation)
    return eqx.tree_at(lambda mlp: mlp.layers[0], mlp, with_offsets(mlp.layers[0], bias_key))


def silu_mlp(inputs: int, hidden: Sequence[int], outputs: int, key: Array, output_gain: float = 1.0) -> MLP:
    """Returns an MLP with RMSNorm and SiLU, as DreamerV3 has."""
    return normalized_mlp(inputs, hidden, outputs, key, output_gain, rms_silu)


def rms_silu(x: Array) -> Array:
    """Applies RMSNorm over the last axis, with no learnt scale, and then SiLU."""
    return jax.nn.silu(x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 1e-4))
