"""One library training in this process until it reaches a score: `race.py LIBRARY AGENT ENV SEED STARTED LIMIT`.

Prints the seconds since STARTED, a Unix time, and the steps. The clock stops while the policy is being scored.
"""

import json
import sys
import tempfile
import time
from typing import NamedTuple


class Case(NamedTuple):
    score: float
    budget: int
    """The RL Zoo's, which sets the length of everyone's schedules. A run may go on for three times as long."""
    every: int
    """Steps between two looks at the score."""
    copies: int
    zoo: dict


def falling(start):
    """The Zoo's `lin_` schedules, over the first third of the steps that are allowed."""
    return lambda left: start * max(3 * left - 2, 0.01)


# The settings are those of rl-baselines3-zoo 2.9.2, whose HalfCheetah is v4.
CASES = {
    ("ppo", "CartPole-v1"): Case(
        475,
        100_000,
        2000,
        8,
        {
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": falling(1e-3),
            "clip_range": falling(0.2),
        },
    ),
    ("dqn", "CartPole-v1"): Case(
        475,
        50_000,
        1000,
        1,
        {
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1000,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16 / 3,
            "exploration_final_eps": 0.04,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    ("sac", "Pendulum-v1"): Case(-200, 20_000, 250, 1, {"learning_rate": 1e-3}),
    ("ppo", "LunarLander-v3"): Case(
        200,
        1_000_000,
        16_000,
        16,
        {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
    ),
    ("sac", "HalfCheetah-v5"): Case(4000, 1_000_000, 4000, 1, {"learning_starts": 10_000}),
}


class Referee:
    def __init__(self, env, case, started, limit):
        self.env, self.case, self.started, self.limit = env, case, started, limit
        self.looked_at, self.result = 0, {"seconds": None, "over": limit}

    def stops(self, steps, policy):
        """`policy` gives a function from a batch of observations to greedy actions."""
        if steps // self.case.every == self.looked_at // self.case.every:
            return False
        paused, self.looked_at = time.time(), steps
        if (seconds := round(paused - self.started, 2)) > self.limit:
            return True
        act, episodes = policy(), 20 if "Cheetah" in self.env else 100
        # A few episodes spare most of the long tests.
        near = self.case.score - 0.1 * abs(self.case.score)
        if self.mean_return(act, episodes // 10, 0) >= near and self.mean_return(act, episodes, 100) >= self.case.score:
            self.result = {"seconds": seconds, "steps": steps}
            return True
        self.started += time.time() - paused
        self.result["over"] = seconds
        return False

    def mean_return(self, act, episodes, seed):
        import gymnasium
        import numpy as np

        envs = [gymnasium.make(self.env, disable_env_checker=True) for _ in range(episodes)]
        observations = np.array([env.reset(seed=seed + number)[0] for number, env in enumerate(envs)])
        playing, total = dict(enumerate(envs)), 0.0
        while playing:
            actions = act(observations)
            for number, env in list(playing.items()):
                observations[number], reward, *over, _ = env.step(actions[number])
                total += reward
                if any(over):
                    del playing[number]
        return total / episodes


def ours(agent, env, seed, referee, **settings):
    import tutelage

    times = {}

    def look(report):
        for name in ("collect", "act", "learn"):
            times[name] = round(times.get(name, 0) + report.metrics.get(f"time/{name}", 0), 2)
        if referee.stops(report.step, lambda: greedy(report.policy)):
            report.stop()

    def greedy(policy):
        return lambda observations: policy.act_batch(observations).actions

    case = referee.case
    lengths = {"steps": 3 * case.budget, "schedule_steps": case.budget, "log_every": case.every, "eval_every": 0}
    with tempfile.TemporaryDirectory() as out:
        tutelage.train(agent, env, seed=seed, out=out, callback=look, progress=False, **lengths, **settings)
    referee.result |= times


def peer(library, agent, env, seed, referee):
    import gymnasium
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(2 if library == "stable_baselines3" and agent != "ppo" else 1)  # as speed.py found best
    case, algorithm = referee.case, getattr(__import__(library), agent.upper())
    # Made as the Zoo makes them. Given an id, make_vec_env turns rendering on, which slows LunarLander severalfold.
    copies = make_vec_env(lambda: gymnasium.make(env), case.copies, seed)
    model = algorithm("MlpPolicy", copies, device="cpu", seed=seed, **case.zoo)

    def greedy():
        return lambda observations: model.predict(observations, deterministic=True)[0]

    # PPO's policy changes only between rollouts, so each look waits for the start of the next.
    def look(*_):
        waits = agent == "ppo" and model.rollout_buffer.pos > 0
        return waits or not referee.stops(model.num_timesteps, greedy)

    model.learn(3 * case.budget, look)


if __name__ == "__main__":
    library, agent, env, seed, started, limit, *settings = sys.argv[1:]
    referee = Referee(env, CASES[agent, env], float(started), float(limit))
    if library == "tutelage":
        ours(agent, env, int(seed), referee, **json.loads(settings[0] if settings else "{}"))
    else:
        peer(library, agent, env, int(seed), referee)
    print(json.dumps(referee.result))
