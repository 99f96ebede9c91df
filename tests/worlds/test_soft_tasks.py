"""New soft tasks, made as docs/soft.md says."""

import inspect
from pathlib import Path

import pytest

import tutelage
from tutelage.worlds.soft.cloth import Cloth, Crumpled, Hung
from tutelage.worlds.soft.rope import Rope
from tutelage.worlds.soft.water import Water

EXAMPLE = f"{Path(__file__).parents[2]}/examples/soft_task.py:RopeCoil"
FEW = {"env_args": {"variations": 5, "resolution": 21}, "episodes": 1, "workers": 0}


@pytest.mark.parametrize(
    ("material", "needs"),
    [
        (Rope, {"reward"}),
        (Crumpled, {"reward"}),
        (Hung, {"reward"}),
        (Cloth, {"reward", "start"}),
        (Water, {"reward", "key_points"}),
    ],
)
def test_a_material_lacks_only_what_the_manual_lists(material, needs):
    assert inspect.isabstract(material) and material.__abstractmethods__ == needs and material.camera


@pytest.mark.slow
def test_the_example_plays_and_has_no_script():
    result = tutelage.evaluate("random", env=EXAMPLE, **FEW)
    assert -50 * 0.125 < result.return_mean < 0 and "normalized_performance" in result.info
    with pytest.raises(tutelage.UsageError, match="has no scripted policy"):
        tutelage.evaluate("scripted", env=EXAMPLE, **FEW)
