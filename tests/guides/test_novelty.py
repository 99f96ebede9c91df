"""The novelty bonus finds a sparse reward, and leaves every other task alone."""

import jax
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import assert_resumes_exactly, mark_slow, outcome, train, watch_learning

from tutelage.core.rollout import transitions
from tutelage.core.spaces import Space, describe_observations
from tutelage.guides.novelty_cells import CellCoder


class Chain(probes.Probe):
    """A line of places with a reward at its far end. Three actions of four lead back, so chance never gets there."""

    observation_space = spaces.Discrete(16)
    action_space = spaces.Discrete(4)

    def __init__(self, cost=0.0, effort=0.0):
        self.cost, self.effort = cost, effort

    def reset(self, **options):
        self.place = 0
        return super().reset(**options)

    def observation(self):
        return self.place

    def reward(self, action):
        self.place = max(self.place + (1 if action == self.place % 4 else -1), 0)
        return float(self.place == 15) - self.cost - self.effort * (action > 0)

    def ending(self):
        return self.place == 15, self.time >= 40


@pytest.mark.parametrize(
    ("agent", "costs"),
    mark_slow(
        [("ppo", {}), ("ppo", {"effort": 0.01}), ("sac", {"cost": 0.01})],
        ("ppo", {"effort": 0.01}),
        ("sac", {"cost": 0.01}),
    ),
)
def test_a_reward_that_chance_never_finds_is_found_and_the_bonus_then_ends(agent, costs):
    run = train(agent, Chain, "with", steps=20_000, env_args=costs)
    assert run.evaluate(episodes=1).lengths == [15] and "novelty/weight" not in run.metrics[-1]
    if agent == "ppo":
        control = train(agent, Chain, "without", steps=20_000, env_args=costs, novelty=False)
        assert control.evaluate(episodes=1).lengths == [40]


@pytest.mark.parametrize("env", mark_slow(["CartPole-v1", "Pendulum-v1"], "Pendulum-v1"))
def test_a_dense_task_trains_to_the_same_bits(env):
    for name, novelty in (("with", True), ("without", False)):
        train("ppo", env, name, steps=1000, novelty=novelty)
    assert outcome("with") == outcome("without")


def test_only_an_episodes_first_visit_to_a_place_is_paid(monkeypatch):
    rollouts = []
    watch_learning(monkeypatch, lambda _, rollout: rollouts.append(rollout), learns=False)
    run = train("ppo", Chain, steps=1500, schedule_steps=10_000)
    steps = jax.tree.map(lambda *parts: np.concatenate([part[1:] for part in parts]), *(x.steps for x in rollouts))
    assert all(row.get("episode/return", 0) == 0 for row in run.metrics)
    for stream in range(4):
        places, is_new = set(), []
        for place, first in zip(steps.observation["observation"][:, stream], steps.first[:, stream], strict=True):
            places = {0} if first else places
            is_new.append(int(place) not in places)
            places.add(int(place))
        after_the_start = slice(130, None)
        paid = transitions(steps).reward[:, stream] > 0
        assert paid.any() and paid[after_the_start].tolist() == is_new[1:][after_the_start]


def test_near_observations_share_a_cell_and_far_ones_do_not():
    space = spaces.Dict(place=spaces.Box(-1e6, 1e6, (2,)), has_key=spaces.Discrete(2))
    coder = CellCoder(Space(describe_observations(space), "observation"))
    places = np.random.default_rng(0).normal(size=(2000, 2)) * [1e-4, 1e4]

    def cells(places, has_key):
        observation = {"observation/place": places, "observation/has_key": np.full(len(places), has_key)}
        return coder(coder.initial_spread(), observation)[1]

    assert 80 < len(set(cells(places, 0))) < 400
    assert (cells(places, 0) == cells(places * 1.001, 0)).mean() > 0.98
    assert not set(cells(places, 0)) & set(cells(places, 1))


def test_it_resumes_exactly_while_the_bonus_is_paid():
    assert_resumes_exactly("dqn", "MountainCar-v0", 1500)
