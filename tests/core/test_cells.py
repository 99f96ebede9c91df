"""The encoder of small grids, and choices with an order."""

import jax
import numpy as np
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from helpers import train
from scipy import signal

from tutelage.core.distributions import ordered
from tutelage.core.spaces import Space, describe_observations
from tutelage.nets import cells
from tutelage.nets.layers import Dense


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), True),
        (spaces.Box(0, 1, (10, 10, 4), np.float32), True),
        (spaces.Box(-1, 1, (6, 7), np.int8), True),
        (spaces.MultiBinary((3, 3, 2)), True),
        (spaces.Box(0, 1, (5, 5), np.float32), False),  # a table of numbers
        (spaces.Box(0, 255, (2, 128), np.uint8), False),
        (spaces.Box(0, 255, (84, 84, 3), np.uint8), False),
    ],
)
def test_what_counts_as_a_grid(space, expected):
    assert cells.is_grid(Space(describe_observations(space), "observation").parts[0]) == expected


@pytest.mark.parametrize(("height", "width"), [(3, 3), (6, 7), (10, 9)])
def test_the_convolution_is_scipys(height, width):
    kernel = Dense(9 * 2, 3, jax.random.key(0))
    grid = np.random.default_rng(0).normal(size=(height, width, 2)).astype(np.float32)
    padded = np.pad(grid, [(int(side < 7),) * 2 for side in (height, width)] + [(0, 0)])
    filters = np.asarray(kernel.weight).T.reshape(3, 3, 3, 2)
    expected = np.concatenate([signal.correlate(padded, weights, "valid") for weights in filters], -1)
    np.testing.assert_allclose(cells._convolved(grid[None], kernel).ravel(), expected.ravel(), atol=1e-5)


class Board(probes.Match):
    """The cue is whether a 4 or a 5 lies somewhere on a board of ones, whose channels come first."""

    observation_space = spaces.Box(0, 255, (2, 5, 5), np.uint8)

    def observation(self):
        board = np.ones((2, 5, 5), np.uint8)
        board[1, self.np_random.integers(5), self.np_random.integers(5)] = 4 + self.cue
        return board


@pytest.mark.slow
def test_a_code_is_recognised_anywhere_and_the_encoder_is_exported():
    run = train("dqn", Board, steps=1500, learning_rate=1e-3, frame_stack=2)
    assert run.config["convolve_grids"] and run.evaluate(episodes=50).return_mean == 1
    assert onnxruntime.InferenceSession(run.export()).get_inputs()[0].shape[1:] == [2, 5, 5]


def test_an_ordered_option_raises_its_neighbours_and_any_distribution_can_still_be_had():
    mixing = ordered(np.eye(15, dtype=np.float32), (3, 12))
    assert (mixing[:3] == np.eye(15)[:3]).all() and not mixing[3:, :3].any()
    assert (np.diff(mixing[9, 3:10]) > 0).all() and (np.diff(mixing[9, 9:]) < 0).all()
    assert np.linalg.svd(mixing).S.min() > 0.9
