"""Each agent's update on a hand-made batch, against numbers worked out in NumPy.

Observations are one of a few states and networks have no hidden layer, so each network is a table. The optimiser is
plain gradient descent, so an update shows its gradient.
"""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from helpers import mark_slow
from scipy import special, stats

from tutelage.agents import a2c, ac, dau, dqn, dreamer, planet, ppo, reinforce, sac, td3
from tutelage.core.extras import ACTED_LOG_PROB
from tutelage.core.guidance import Guidance
from tutelage.core.optimizer import Optimizer
from tutelage.core.replayed import ERRORS, Replayed
from tutelage.core.roles import Spaces
from tutelage.core.rollout import Rollout, Step
from tutelage.core.two_hot import bins
from tutelage.nets.layers import Dense

STATES = 4
CHOICE, LEVER = spaces.Discrete(3), spaces.Box(-1, 1, (1,))
GAMMA = 0.75
REWARD_SCALE = 2.0
"""Of an agent with replay, for rewards of size 1: the root of the horizon 1 / (1 - GAMMA)."""
KEY = jax.random.key(3)


@pytest.fixture(autouse=True)
def plain_gradient_descent(monkeypatch):
    def step(self, weights, gradients, state, progress):
        rate = self.learning_rate(progress)
        return jax.tree.map(lambda weight, gradient: weight - rate * gradient, weights, gradients), state

    monkeypatch.setattr(Optimizer, "step", step)


@pytest.fixture(autouse=True)
def blank_layers(monkeypatch):
    """`create` replaces the first weights, and compiling their code would take most of a test's time."""
    monkeypatch.setattr(jax.nn.initializers, "orthogonal", lambda gain: jax.nn.initializers.zeros)


def create(module, action, observation=None, dt=None, **settings):
    """An agent, and a state in which every layer has weights of its own, a target network's too."""
    plain = {"layer_norm": False, "n_step": 1} if module in (dqn, sac, td3) else {}
    settings = module.Settings(**{"hidden": [], "envs": 1, "gamma": GAMMA, "learning_rate": 1} | plain | settings)
    its_spaces = replace(Spaces.of(observation or spaces.Discrete(STATES), action), dt=dt)
    agent, generator = module.Agent(settings, its_spaces, Guidance()), np.random.default_rng(0)

    def drawn(node):
        if not isinstance(node, Dense):
            return node
        return with_layer(node, lambda layer: layer, generator.normal(size=node.weight.shape))

    return agent, jax.tree.map(drawn, jax.jit(agent.init)(KEY), is_leaf=lambda node: isinstance(node, Dense))


def with_layer(tree, where, weight=0.0, bias=0.0):
    layer = where(tree)
    arrays = tuple(np.full(old.shape, new, np.float32) for old, new in [(layer.weight, weight), (layer.bias, bias)])
    return eqx.tree_at(lambda tree: (where(tree).weight, where(tree).bias), tree, arrays)


def table(mlp):
    """A row for each state, then one for any action that is an input."""
    return np.float64(mlp.layers[0].weight)


def totals(states, values):
    """The gradient of a table, from what each transition adds to the mean loss."""
    return np.eye(STATES)[states].T @ values / len(states)


def rollout(flags, states, rewards, actions):
    """Each argument has an entry for each stream. Flags: f first, m middle, l last by a time limit, t terminal."""
    letters = np.array([list(stream) for stream in flags]).T
    observation = {"observation": np.int32(states).T[..., None]}
    marks = [np.isin(letters, list(kinds)) for kinds in ("f", "lt", "t", "fmlt")]
    return Rollout(Step(observation, np.float32(rewards).T, *marks, None), np.float32(actions).T[..., None], None)


def learn(agent, state, batch):
    return jax.device_get(jax.jit(agent.learn)(state, batch, KEY, 0.0))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)


# Policy gradients


def test_ppo_clips_a_ratio_only_where_that_makes_the_objective_worse():
    agent, state = create(ppo, CHOICE, clip=0.2, value_weight=0.7, entropy_weight=0.0)
    ratios, advantages, targets = np.array([[1.5, 1.5, 0.5, 0.5], [2, -3, 5, -7], [1, 2, 3, 4]])
    network = state.policy.network
    chances = special.softmax(table(network.actor), 1)
    steps = rollout(["m"] * 4, [[0], [1], [2], [3]], [[0]] * 4, [[]] * 4).steps
    columns = np.float32([np.log(chances[:, 0] / ratios), advantages, targets])[:, None]
    batch = ppo.Batch(steps, None, np.zeros((1, 4, 1), np.float32), *columns, steps.valid)

    (gradients, _), metrics = jax.jit(jax.grad(agent.loss, has_aux=True))((network, {}), state.policy, batch, 0.0)

    policy_loss = -(1.2 * 2 + 1.5 * -3 + 0.5 * 5 + 0.8 * -7) / 4
    assert_close(metrics["loss/total"], policy_loss + 0.7 * np.mean((table(network.critic)[:, 0] - targets) ** 2))
    unclipped = np.array([0, 1.5 * -3, 0.5 * 5, 0])
    assert_close(table(gradients.actor), -unclipped[:, None] * (np.eye(3)[0] - chances) / 4)


@pytest.mark.parametrize("module", [ppo, a2c, ac, reinforce], ids=lambda module: module.Agent.family)
def test_policy_gradients_with_their_baselines_and_entropy(module):
    """One episode ends, one meets a time limit, and one is cut by the rollout's end."""
    flags = "fmmtfmmlfmmm"
    states = np.array([0, 1, 2, 3, 1, 3, 0, 2, 2, 0, 1, 3])
    rewards = np.array([0, 1, -2, 3, 0, 2, 1, -1, 0, 4, 0, 1])
    actions = np.array([0, 1, 2, 0, 2, 2, 1, 0, 0, 1, 1])
    acted = np.array([0, 1, 2, 4, 5, 6, 8, 9, 10])
    lambda_ = 0.5 if module is ppo else 1.0
    settings = {"entropy_weight": 0.3} | ({} if module is reinforce else {"value_weight": 0.7})
    if module is ppo:  # in its first step, every ratio is 1
        settings |= {"epochs": 1, "batch_size": len(acted), "gae_lambda": lambda_}
    agent, state = create(module, CHOICE, **settings)
    network = state.policy.network
    chances = special.softmax(table(network.actor), 1)[states[acted]]
    values = np.zeros(len(states)) if module is reinforce else table(network.critic)[states, 0]

    batch, importance = rollout([flags], [states], [rewards], [actions]), np.ones(len(acted))
    growth = np.ones(len(acted))
    if module in (ac, reinforce):  # the first two actions have since become 3 and 0.5 times as likely
        growth[:2], importance[:2] = (3, 0.5), (1.5, 0.5)
    if module is not a2c:
        then = np.zeros((len(states), 1), np.float32)
        then[acted, 0] = np.log(chances[np.arange(len(acted)), actions[acted]] / growth)
        batch = batch.with_extras({ACTED_LOG_PROB: then})
    learnt = learn(agent, state, batch)[0].policy.network

    paid = rewards[acted + 1].reshape(3, 3)
    ages = np.subtract.outer(range(3), range(3))
    scale = np.sqrt(np.mean((paid @ np.tril(GAMMA**ages).T) ** 2))
    errors = paid.ravel() / scale + GAMMA * values[acted + 1] * (acted != 2) - values[acted]
    advantages = (errors.reshape(3, 3) @ np.tril((GAMMA * lambda_) ** ages)).ravel()
    to_likelier = (importance * stats.zscore(advantages))[:, None] * (np.eye(3)[actions[acted]] - chances)
    to_entropy = -chances * (np.log(chances) + stats.entropy(chances, axis=1)[:, None])
    assert_close(table(learnt.actor) - table(network.actor), totals(states[acted], to_likelier + 0.3 * to_entropy))
    if module is not reinforce:
        moved = table(learnt.critic) - table(network.critic)
        assert_close(moved[:, 0], totals(states[acted], 0.7 * 2 * importance * advantages))


# Learning from replay

NOW, LATER = np.array([0, 1, 2, 3, 1, 0]), np.array([1, 2, 3, 0, 0, 2])
REWARDS, GOES_ON = np.array([1, -1, 1, 1, -1, 1]), np.array([1, 1, 1, 1, 1, 0])
PUSHES = np.array([0.5, -1, 0.25, 1, -0.5, 0])


def single_steps(actions):
    """The fifth meets a time limit, and the sixth ends its episode."""
    return rollout(["mm"] * 4 + ["ml", "mt"], np.c_[NOW, LATER], np.c_[0 * REWARDS, REWARDS], np.c_[actions])


def action_values(mlp, states, actions):
    return table(mlp)[states, 0] + table(mlp)[STATES, 0] * actions + mlp.layers[0].bias[0]


def lower_value(critic, states, actions):
    first, second = (action_values(head, states, actions) for head in critic.heads)
    return np.minimum(first, second)


def assert_twins_regress_on(targets, before, after):
    for head, learnt in zip(before.heads, after.heads, strict=True):
        errors = action_values(head, NOW, PUSHES) - targets
        assert_close((table(head) - table(learnt))[:, 0], [*totals(NOW, errors), np.mean(errors * PUSHES)])


def assert_tracks(before, after, online, rate):
    for old, new, goal in zip(*map(jax.tree.leaves, (before, after, online)), strict=True):
        assert_close(new, (1 - rate) * old + rate * goal)


@pytest.mark.parametrize(("double", "dueling"), [(True, True), (False, False)])
def test_dqn_regresses_on_weighted_n_step_targets(double, dueling):
    agent, state = create(dqn, CHOICE, double=double, dueling=dueling, n_step=2, target_rate=0.1)
    # Two windows run their length, one meets a time limit after one step, and one ends after two.
    states, actions = [[0, 1, 2], [1, 0, 3], [2, 1, 0], [3, 2, 1]], [[0, 1], [2, 0], [1, 0], [2, 2]]
    batch = rollout(["mmm", "fmm", "mlf", "mmt"], states, [[0, 1, -1], [0, 1, 1], [0, -1, 0], [0, -1, 1]], actions)
    weights = np.float32([0.5, 1, 2, 0.5])
    learnt, metrics = learn(agent, state, batch._replace(weights=weights))

    def q_values(network):
        outputs = table(network.head)
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdims=True) if dueling else outputs

    online, target, later = q_values(state.policy.network), q_values(state.target), [2, 3, 1, 1]
    assert (online.argmax(1) != target.argmax(1))[later[:3]].any()
    later_values = target[later, (online if double else target)[later].argmax(1)]
    paid, discounts = np.array([1 - GAMMA, 1 + GAMMA, -1, GAMMA - 1]), np.array([GAMMA**2, GAMMA**2, GAMMA, 0])
    errors = online[range(4), [0, 2, 1, 2]] - (paid / REWARD_SCALE + discounts * later_values)
    assert_close(metrics[ERRORS], abs(errors))

    slopes = np.eye(3)[[0, 2, 1, 2]]
    slopes = np.c_[np.ones(4), slopes - 1 / 3] if dueling else slopes
    moved = table(state.policy.network.head) - table(learnt.policy.network.head)
    assert_close(moved, (2 * weights * errors)[:, None] * slopes / 4)
    assert_tracks(state.target, learnt.target, learnt.policy.network, 0.1)


def test_sac_has_entropy_in_its_targets_and_steers_it_by_the_temperature():
    agent, state = create(sac, LEVER, initial_temperature=0.3, target_entropy=-1.5, target_rate=0.1, policy_delay=1)
    learnt, metrics = learn(agent, state, single_steps(PUSHES))
    later_noise, noise = (np.float64(jax.random.normal(key, (6,))) for key in jax.random.split(KEY))

    def sample(states, noise):
        mean, spread = table(state.policy.actor)[states].T
        std = np.exp(-5 + 7 * special.expit(spread + np.log(5 / 2)))
        raw = mean + std * noise
        return np.tanh(raw), stats.norm.logpdf(raw, mean, std) + 2 * np.log(np.cosh(raw))

    actions, log_probs = sample(LATER, later_noise)
    soft_values = lower_value(state.target, LATER, actions) - 0.3 * log_probs
    targets = REWARDS / REWARD_SCALE + GAMMA * GOES_ON * soft_values
    assert_twins_regress_on(targets, state.policy.critic, learnt.policy.critic)
    assert_tracks(state.target, learnt.target, learnt.policy.critic, 0.1)

    actions, log_probs = sample(NOW, noise)
    assert_close(metrics["loss/policy"], np.mean(0.3 * log_probs - lower_value(learnt.policy.critic, NOW, actions)))
    excess_entropy = -log_probs.mean() + 1.5
    assert_close(learnt.log_temperature, np.log(0.3) - sac.TEMPERATURE_SPEED * excess_entropy)


def test_discrete_sac_takes_the_expectation_over_the_options_that_the_mask_allows():
    agent, state = create(sac, CHOICE, initial_temperature=0.3, choice_entropy=0.5, policy_delay=1)
    actions, batch = np.array([0, 1, 2, 0, 2, 1]), single_steps([0, 1, 2, 0, 2, 1])
    mask = np.ones((2, 6, 3), bool)
    mask[1, :3, 0] = mask[0, 0, 2] = False
    learnt, metrics = learn(agent, state, batch._replace(steps=batch.steps._replace(mask=mask)))

    def q_values(head):
        outputs = table(head) + head.layers[0].bias
        return outputs[:, :1] + outputs[:, 1:]

    def soft_values(critic, states, allowed):
        chances = special.softmax(np.where(allowed, table(state.policy.actor)[states], -np.inf), 1)
        entropies = stats.entropy(chances, axis=1)
        return (chances * np.minimum(*map(q_values, critic.heads))[states]).sum(1) + 0.3 * entropies, entropies

    targets = REWARDS / REWARD_SCALE + GAMMA * GOES_ON * soft_values(state.target, LATER, mask[1])[0]
    assert_close(metrics[ERRORS], abs(q_values(state.policy.critic.heads[0])[NOW, actions] - targets))
    values, entropies = soft_values(learnt.policy.critic, NOW, mask[0])
    assert_close(metrics["loss/policy"], -values.mean())
    excess_entropy = np.mean(entropies - 0.5 * np.log(mask[0].sum(1)))
    assert_close(learnt.log_temperature, np.log(0.3) - sac.TEMPERATURE_SPEED * np.array([0, excess_entropy]))


def test_td3_smooths_its_targets_and_delays_its_actor():
    agent, state = create(td3, LEVER, target_noise=0.6, policy_delay=2, target_rate=0.1)
    compiled = jax.jit(agent.learn)

    def update(state):
        return jax.device_get(compiled(state, single_steps(PUSHES), KEY, 0.0)[0])

    first = update(state)

    noise = 0.6 * np.float64(jax.random.normal(KEY, (6,)))
    smoothed = np.tanh(table(state.slow.target_actor)[LATER, 0]) + noise.clip(-0.5, 0.5)
    later_values = lower_value(state.slow.target_critic, LATER, smoothed.clip(-1, 1))
    targets = REWARDS / REWARD_SCALE + GAMMA * GOES_ON * later_values
    assert_twins_regress_on(targets, state.policy.critic, first.policy.critic)

    slope = table(first.policy.critic.heads[0])[STATES, 0] / np.cosh(table(state.policy.actor)[NOW, 0]) ** 2
    assert_close((table(first.policy.actor) - table(state.policy.actor))[:, 0], totals(NOW, slope))
    assert_tracks(state.slow[:2], first.slow[:2], (first.policy.actor, first.policy.critic), 1 - 0.9**2)

    second = update(first)
    third = update(second)
    assert eqx.tree_equal((first.policy.actor, first.slow), (second.policy.actor, second.slow))
    assert not eqx.tree_equal(first.policy.critic, second.policy.critic)
    assert not eqx.tree_equal(second.policy.actor, third.policy.actor)


def dau_errors(critic, advantages, dt, cap=4):
    """For each second. Rewards of size 1 are divided by a quarter of the horizon in steps."""
    values, discount = table(critic.value)[:, 0], GAMMA**dt
    targets = REWARDS * 4 * (1 - discount) + discount * GOES_ON * np.minimum(values[LATER], cap)
    return (values[NOW] + dt * advantages - targets) / dt


@pytest.mark.parametrize("dt", mark_slow([0.1, 0.01], 0.01))
def test_dau_scales_its_errors_discount_and_step_by_dt(dt):
    agent, state = create(dau, CHOICE, dt=dt)
    actions, critic = np.array([0, 1, 2, 0, 2, 1]), state.policy.critic
    learnt = learn(agent, state, single_steps(actions))[0].policy.critic

    preferences = table(critic.preference)[NOW]
    errors = dau_errors(critic, preferences[range(6), actions] - preferences.max(1), dt)
    assert_close((table(critic.value) - table(learnt.value))[:, 0], dt * totals(NOW, errors))
    slopes = np.eye(3)[actions] - np.eye(3)[preferences.argmax(1)]
    assert_close(table(critic.preference) - table(learnt.preference), dt * totals(NOW, errors[:, None] * slopes))


def test_dau_smooths_a_continuous_policy_and_caps_later_values(monkeypatch):
    # Noise would not change the slope of a critic that is linear in the action.
    linear = dau.Critic.of_action
    monkeypatch.setattr(dau.Critic, "of_action", lambda critic, features, action: linear(critic, features, action**2))
    agent, state = create(dau, LEVER, dt=0.1, smoothing=0.8, actor_speed=0.5)
    # Rewards of 1 for ever are worth 4 in the critic's units. An earlier batch had a reward of 1.5.
    state = with_layer(state, lambda state: state.policy.critic.value.layers[0], [[1], [5], [7], [-9]])
    learnt, metrics = learn(agent, state._replace(best_reward=np.float32(1.5)), single_steps(PUSHES))

    critic, greedy = state.policy.critic, np.tanh(table(state.policy.actor)[NOW, 0])
    advantages = table(critic.preference)[STATES, 0] * (np.square(PUSHES) - greedy**2)
    assert_close(metrics[ERRORS], abs(dau_errors(critic, advantages, 0.1, cap=6)))

    noisy = greedy + 0.8 * np.float64(jax.random.normal(KEY, (6,)))
    assert abs(noisy).max() > 1
    slopes = table(learnt.policy.critic.preference)[STATES, 0] * 2 * noisy * (1 - greedy**2)
    assert_close((table(learnt.policy.actor) - table(state.policy.actor))[:, 0], 0.1 * 0.5 * totals(NOW, slopes))


def test_burn_in_rows_warm_the_memory_up_but_get_no_gradient():
    agent, state = create(dqn, CHOICE, LEVER, memory="gru", memory_size=2, sequence_length=4, n_step=1)
    windows = rollout(["m" * 7], [[0] * 7], [[0] * 7], [[0] * 6])

    @jax.jit
    @jax.value_and_grad
    def features(observations):
        steps = windows.steps._replace(observation={"observation": observations.reshape(7, 1, 1, 1)})
        batch = Replayed.of(windows._replace(steps=steps), agent.settings, GAMMA)
        return state.policy.scales.features(state.policy.network.torso, batch)[0][-1].sum()

    last, gradient = features(np.float32([0.1] * 7))
    assert (gradient != 0).tolist() == [False, False, True, True, True, True, False]
    assert features(np.float32([0.9] * 2 + [0.1] * 5))[0] != last


# World models, whose heads are set to constants

BINS = np.float64(bins(63))
MODEL = {"hidden": [2], "memory_size": 2, "code_size": 1}
SURVIVAL = 0.8


def logits_with_mean(value):
    """Of the two bins around a value."""
    above = np.searchsorted(BINS, value)
    share = (value - BINS[above - 1]) / (BINS[above] - BINS[above - 1])
    logits = np.full(len(BINS), -200.0)
    logits[above - 1 : above + 1] = np.log([1 - share, share])
    return logits


def expecting(state, reward):
    """Its model expects this reward at every step, and that the episode goes on with the chance SURVIVAL."""
    outlook = [*logits_with_mean(reward), special.logit(SURVIVAL) - 3]
    return with_layer(state, lambda state: state.policy.model.networks.outlook.layers[-1], bias=outlook)


@pytest.mark.slow
def test_the_world_model_balances_a_divergence_that_exceeds_its_free_nats():
    _, state = create(planet, CHOICE, **MODEL, free_nats=1.0, kl_balance=0.25)
    windows = rollout(["mmt"], [[0, 1, 2]], [[9, 0, 0]], [[0, 1]])
    model = with_layer(state.policy.model, lambda model: model.networks.dynamics.prior.layers[-1])
    model = with_layer(model, lambda model: model.networks.vectors.layers[-1])
    model = with_layer(model, lambda model: model.networks.outlook.layers[-1])

    @jax.jit
    def loss(networks):
        return jax.value_and_grad(lambda networks: model.with_networks(networks).loss(windows, KEY)[0])(networks)

    def with_posterior_at(mean):
        total, gradients = loss(with_layer(model.networks, lambda its: its.dynamics.posterior, bias=[mean, 0]))
        return total, gradients.dynamics.prior.layers[-1].bias[0], gradients.dynamics.posterior.bias[0]

    observation = 5 * np.log(2) ** 2  # the symlog of a one-hot code, against zeros
    reward = 2 / 3 * np.log(len(BINS))  # a window's first reward follows from nothing that the model has seen
    continuation = -np.log(special.expit([3, 3, -3])).mean()
    others, variance = observation + reward + continuation, (np.log(2) + 0.1) ** 2
    assert_close(with_posterior_at(2), [others + 1.25 * 2**2 / (2 * variance), -2 / variance, 0.25 * 2 / variance])
    assert_close(with_posterior_at(1), [others + 1.25 * 1.0, 0, 0])


def test_planet_discounts_a_plan_by_the_chance_of_going_on():
    policy = expecting(create(planet, CHOICE, **MODEL)[1], reward=2.0).policy
    start = jax.tree.map(lambda x: x[0], policy.model.networks.dynamics.initial_state(1))
    returns = jax.jit(lambda: policy.returns(start, None, np.zeros((3, 2, 1), np.float32)))()
    assert_close(returns, [2 * (1 + GAMMA * SURVIVAL + (GAMMA * SURVIVAL) ** 2)] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [4.0, 0.5])
def test_dreamer_learns_from_normalised_lambda_returns(spread):
    """Its model expects rewards of 2 and its target critic values of 3, and its actor has no preference."""
    sizes = {"horizon": 3, "dreams": 4, "actor_speed": 1}
    agent, state = create(dreamer, CHOICE, **MODEL, **sizes, gae_lambda=0.5, entropy_weight=0.1, target_rate=0.2)
    state = with_layer(expecting(state, reward=2.0), lambda state: state.target.layers[-1], bias=logits_with_mean(3))
    state = with_layer(state, lambda state: state.policy.actor.layers[-1])
    state = with_layer(state, lambda state: state.policy.critic.layers[-1])
    windows = rollout(["mmt"], [[0, 1, 2]], [[0, 1, -1]], [[0, 1]])
    learnt, metrics = learn(agent, state._replace(return_spread=np.float32(spread)), windows)

    discount, returns = GAMMA * SURVIVAL, [3.0]
    for _ in range(3):
        returns.insert(0, 2 + discount * (0.5 * 3 + 0.5 * returns[0]))
    returns, weights = np.array(returns[:3]), discount ** np.arange(3)
    spread += 0.01 * (np.ptp(returns) - spread)  # the percentiles are the extremes, as many dreams share each return
    assert_close(learnt.return_spread, spread)
    gains = (returns + np.log(1 / 3) * (returns - 3)) / max(spread, 1)
    assert_close(metrics["loss/policy"], -np.mean(weights * (gains + 0.1 * np.log(3))))

    # The critic starts out even, so its step holds the two-hot codes of its targets, whose means are the targets.
    real_returns = np.array([1 + GAMMA * (0.5 * 3 + 0.5 * -1), -1])
    codes = learnt.policy.critic.layers[-1].bias + (weights.mean() + 0.3) / len(BINS)
    near = abs(BINS) < 20
    assert_close(codes[near] @ BINS[near], np.mean(weights * returns) + 0.3 * real_returns.mean())
    assert_tracks(state.target, learnt.target, learnt.policy.critic, 0.2)
