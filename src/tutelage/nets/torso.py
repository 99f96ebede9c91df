"""What all heads share: the encoder, and memory if it is asked for."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.core.settings import AgentSettings
from tutelage.core.spaces import Space
from tutelage.nets.encoders import AnyEncoder, encoder_for
from tutelage.nets.memory import CELLS, GRU, LSTM
from tutelage.nets.normalizer import Inputs


class Torso(eqx.Module):
    """An encoder and an optional recurrent cell. Its `size` features are the encoder's, then the cell's output."""

    encoder: AnyEncoder
    cell: GRU | LSTM | None
    size: int = eqx.field(static=True)

    def __init__(self, space: Space, settings: AgentSettings, key: Array) -> None:
        encoder_key, cell_key = jax.random.split(key)
        self.encoder, features = encoder_for(space, settings, encoder_key)
        remembers = settings.memory != "none"
        self.cell = CELLS[settings.memory](features, settings.memory_size, cell_key) if remembers else None
        self.size = features + (settings.memory_size if remembers else 0)

    def initial_memory(self, streams: int) -> Array | None:
        """Returns zeros shaped (stream, state), or None without a cell."""
        return None if self.cell is None else jnp.zeros((streams, self.cell.state_size))

    def __call__(self, memory: Array | None, inputs: Inputs, first: Array) -> tuple[Array | None, Array]:
        """Returns the memory after each row and the features of each row, for inputs shaped (time, stream, ...)."""
        features = self.encoder(inputs)
        cell = self.cell
        if cell is None or memory is None:
            return None, features

        def advance(state: Array, row: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            drive, first = row
            state, output = cell.advance(jnp.where(first[:, None], 0.0, state), drive)
            return state, (state, output)

        memories, outputs = jax.lax.scan(advance, memory, (cell.from_input(features), first))[1]
        return memories, jnp.concatenate([features, outputs], -1)

    def step(self, memory: Array | None, inputs: Inputs, first: Array) -> tuple[Array | None, Array]:
        """Returns the next memory and the features for one row, whose inputs are shaped (stream, ...)."""
        outputs = self(memory, jax.tree.map(lambda x: x[None], inputs), first[None])
        return jax.tree.map(lambda x: x[0], outputs)
