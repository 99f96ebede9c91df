import json

import numpy as np
import pytest
from gymnasium import spaces

from tutelage import UsageError
from tutelage.core.actions import ActionSpace
from tutelage.core.spaces import Space, describe

LARGEST = np.finfo(np.float32).max


def random_space(generator, depth=0):
    kind = generator.integers(8 if depth < 2 else 6)
    shape = tuple(generator.integers(1, 4, generator.integers(3)).tolist())
    low = generator.integers(-100, 100, shape)
    children = [random_space(generator, depth + 1) for _ in range(2)] if kind >= 6 else []
    return [
        lambda: spaces.Discrete(generator.integers(1, 9), start=generator.integers(-5, 5)),
        lambda: spaces.MultiDiscrete(generator.integers(1, 5, (2, 2)), start=generator.integers(-5, 5, (2, 2))),
        lambda: spaces.MultiBinary(3),
        lambda: spaces.Box(np.array(low, np.float32), np.array(low + generator.integers(0, 50, shape), np.float32)),
        lambda: spaces.Box(-3, 7, shape, np.int16),
        lambda: spaces.Box(*[(-np.inf, np.inf), (2, np.inf), (-np.inf, -2)][generator.integers(3)], shape, np.float64),
        lambda: spaces.Tuple(children),
        lambda: spaces.Dict({"z": children[0], 4: children[1]}),
    ][kind]()


@pytest.mark.parametrize("seed", range(40))
def test_any_action_space_survives_storage_and_decodes_to_members(seed):
    generator = np.random.default_rng(seed)
    space = random_space(generator)
    actions = ActionSpace(json.loads(json.dumps(describe(space), allow_nan=False)))
    vectors = np.stack([actions.random(generator, None) for _ in range(10)])
    vectors[:, len(actions.choices) :] *= 5
    for action in actions.decode(vectors):
        assert space.contains(action)
        again = actions.decode(actions.encode(action)[None])[0]
        np.testing.assert_allclose(spaces.flatten(space, again), spaces.flatten(space, action), atol=1e-4)


def test_bounds_map_once_for_each_entry():
    space = spaces.Box(np.float32([0, -100, -LARGEST, 5]), np.float32([1, 300, LARGEST, np.inf]))
    decoded = ActionSpace(describe(space)).decode(np.float32([[-1] * 4, [0] * 4, [3] * 4]))
    assert np.array(decoded).tolist() == [[0, -100, -1, 5], [0.5, 100, 0, 6], [1, 300, 3, 9]]


def test_masks_may_be_flat_or_nested():
    space = spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.Box(0, 1), c=spaces.Discrete(2))
    actions, flat = ActionSpace(describe(space)), [1, 0, 0, 1, 1, 0, 1]
    nested = {"c": np.int8([0, 1]), "b": None, "a": (np.int8([1, 0]), np.int8([0, 1, 1]))}
    assert actions.flatten_mask(nested).tolist() == actions.flatten_mask(flat).tolist() == flat
    with pytest.raises(UsageError, match="allows no action"):
        actions.flatten_mask([1, 0, 0, 0, 0, 0, 1])
    with pytest.raises(UsageError, match="6 entries"):
        actions.flatten_mask(flat[1:])


@pytest.mark.parametrize(
    ("shape", "layout"), [((84, 84, 3), "HWC"), ((4, 84, 84), "CHW"), ((64, 48), "HW"), ((7, 7, 3), None)]
)
def test_pictures_are_recognised(shape, layout):
    assert Space(describe(spaces.Box(0, 255, shape, np.uint8)), "observation").parts[0].image_layout == layout
