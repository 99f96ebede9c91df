"""Recurrent cells. The state is one array, and the inputs' share of the gates is computed for all steps at once."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from tutelage.nets.layers import Dense


class GRU(eqx.Module):
    """A gated recurrent unit (Cho et al., 2014)."""

    from_input: Dense
    from_state: Dense

    def __init__(self, inputs: int, size: int, key: Array) -> None:
        input_key, state_key = jax.random.split(key)
        self.from_input = Dense(inputs, 3 * size, input_key)
        self.from_state = Dense(size, 3 * size, state_key)

    @property
    def state_size(self) -> int:
        """The width of the hidden state."""
        return self.from_state.weight.shape[0]

    def advance(self, state: Array, drive: Array) -> tuple[Array, Array]:
        """Returns the next state (stream, state_size), which is also the output. `drive` is `from_input`'s result."""
        drives, recurrent = jnp.split(drive, 3, -1), jnp.split(self.from_state(state), 3, -1)
        reset = jax.nn.sigmoid(drives[0] + recurrent[0])
        keep = jax.nn.sigmoid(drives[1] + recurrent[1] + 1)  # the 1 makes a new cell slow to forget
        state = keep * state + (1 - keep) * jnp.tanh(drives[2] + reset * recurrent[2])
        return state, state


class LSTM(eqx.Module):
    """A long short-term memory (Hochreiter and Schmidhuber, 1997), with the forget gate of Gers et al. (2000)."""

    from_input: Dense
    from_state: Dense

    def __init__(self, inputs: int, size: int, key: Array) -> None:
        input_key, state_key = jax.random.split(key)
        self.from_input = Dense(inputs, 4 * size, input_key)
        self.from_state = Dense(size, 4 * size, state_key)

    @property
    def state_size(self) -> int:
        """The width of the hidden state and the cell state side by side."""
        return 2 * self.from_state.weight.shape[0]

    def advance(self, state: Array, drive: Array) -> tuple[Array, Array]:
        """Returns the next state (stream, state_size) and its first half, the output. `drive` is from `from_input`."""
        output, cell = jnp.split(state, 2, -1)
        forget_gate, input_gate, output_gate, candidate = jnp.split(drive + self.from_state(output), 4, -1)
        cell = jax.nn.sigmoid(forget_gate + 2) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        output = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
        return jnp.concatenate([output, cell], -1), output


CELLS: dict[str, type[GRU] | type[LSTM]] = {"gru": GRU, "lstm": LSTM}
