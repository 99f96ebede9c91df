"""Stores a tiny run of each kind in tests/stored, with what it does. Run it once, at a release with a new format.

It never replaces a run that is there.
"""

import json
import os
import shutil
from pathlib import Path

import gymnasium
import numpy as np

import tutelage
from tutelage.util.files import FORMAT

STORED = Path(__file__).parents[1] / "stored"
STEPS_SHOWN = 12

TINY = {"envs": 2, "rollout_steps": 16, "hidden": [8], "steps": 150, "eval_episodes": 2, "eval_max_steps": 30}
REPLAY = TINY | {"batch_size": 8, "warmup_steps": 40, "replay_size": 200, "updates_per_step": 0.25}
# A world model's rewards and values are mostly rounding until it has learnt a little.
MODEL = REPLAY | {"memory_size": 8, "code_size": 2, "sequence_length": 4, "horizon": 3}
MODEL |= {"steps": 800, "updates_per_step": 1, "learning_rate": 0.05}
SHORT = {"steps": 40, "rollout_steps": 8, "warmup_steps": 16, "channels": 6, "hidden": [4]}
RUNS = {
    "ppo-memory": ("ppo", "Acrobot-v1", TINY | {"memory": "gru", "memory_size": 4, "frame_stack": 2}),
    "a2c": ("a2c", "tutelage/CartPole-v0", TINY),
    "ac": ("ac", "CartPole-v1", TINY | {"batch_size": 32}),
    "reinforce": ("reinforce", "CartPole-v1", TINY | {"batch_size": 32}),
    "sac": ("sac", "Pendulum-v1", REPLAY | {"prioritized": True}),
    "td3": ("td3", "tutelage/Pendulum-v0", REPLAY),
    "dau": ("dau", "tutelage/Pendulum-v0", REPLAY),
    "dreamer": ("dreamer", "CartPole-v1", MODEL | {"dreams": 4}),
    "planet": ("planet", "Pendulum-v1", MODEL | {"candidates": 8, "elites": 2, "iterations": 1}),
    "turns": ("ppo", "classic/tictactoe-v3", TINY),
    "parallel": ("ppo", "mpe/simple_spread-v4", TINY | {"svo": 45}),
    "teacher": ("ppo", "tutelage/DoorKey-v0", TINY | {"hidden": [2], "teacher": "planner", "teacher_steps": 1000}),
    "taught": ("ac", "CartPole-v1", TINY | {"batch_size": 32, "teacher": f"format-{FORMAT}-reinforce"}),
    "pictures": ("dqn", "stored_envs:Pictures", REPLAY | SHORT | {"drq": True}),
    "text": ("ppo", "stored_envs:Words", TINY | {"hidden": [4]}),
    "awkward": ("sac", "stored_envs:Awkward", REPLAY | SHORT | {"channels": 3, "steps": 24, "warmup_steps": 8}),
}


def behaviour(run, given=None):
    """A policy's actions and values along one episode, which takes the `given` actions if there are any."""
    env = run.make_env(trust=True)
    if not isinstance(env, gymnasium.Env):
        return {"returns": run.evaluate(episodes=3, trust=True).player_returns}
    policy, observation = run.policy(trust=True), env.reset(seed=5)[0]
    actions, values = [], []
    for step in range(STEPS_SHOWN):
        value = policy.value(observation)
        values.append(value if np.isfinite(value) else 0.0)
        actions.append(np.asarray(policy.act(observation)).tolist())
        action = np.asarray((given or actions)[step], env.action_space.dtype)[()]
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break
    return {"actions": actions, "values": values, "returns": run.evaluate(episodes=2, trust=True).returns}


def store(name, agent, env, settings):
    run = tutelage.train(agent, env, out=name, workers=0, progress=False, **settings)
    Path(f"expected-{name}.json").write_text(json.dumps(behaviour(run)) + "\n")
    for path in [*run.path.glob("events.*"), *run.path.glob(".lock"), run.path / "curve.png"]:
        path.unlink()
    shutil.rmtree(run.path / "imagined", ignore_errors=True)
    for path in sorted(run.path.glob("policies/*"))[:-1]:
        path.unlink()


if __name__ == "__main__":
    os.chdir(STORED)
    for kind, case in RUNS.items():
        if not Path(f"format-{FORMAT}-{kind}").exists():
            store(f"format-{FORMAT}-{kind}", *case)
