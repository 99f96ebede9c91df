"""One library training on one environment in this process: `timed_run.py LIBRARY AGENT ENV THREADS STEPS`.

Prints the environment steps per second over the last three quarters of the run.
"""

import os
import sys
import tempfile
import time

# Off-policy: one copy, 2x256, one update to a call, one-step targets, and no extras that the peers lack.
ONE_BY_ONE = {"envs": 1, "hidden": [256, 256], "n_step": 1, "warmup_steps": 100, "layer_norm": False}
PEERS_ONE_BY_ONE = {"gradient_steps": 1, "learning_starts": 100, "policy_kwargs": {"net_arch": [256, 256]}}
OURS = {
    "ppo": {"envs": 16, "rollout_steps": 128, "batch_size": 256, "epochs": 4, "hidden": [64, 64], "max_kl": 0},
    "sac": ONE_BY_ONE | {"rollout_steps": 1, "batch_size": 256, "updates_per_step": 1, "policy_delay": 1},
    "td3": ONE_BY_ONE | {"rollout_steps": 1, "batch_size": 256, "updates_per_step": 1},
    "dqn": ONE_BY_ONE
    | {"rollout_steps": 2, "batch_size": 64, "updates_per_step": 0.5, "double": False, "dueling": False},
}
PEERS = {
    "ppo": {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "policy_kwargs": {"net_arch": [64, 64]}},
    "sac": PEERS_ONE_BY_ONE | {"train_freq": 1, "batch_size": 256},
    "td3": PEERS_ONE_BY_ONE | {"train_freq": 1, "batch_size": 256},
    "dqn": PEERS_ONE_BY_ONE | {"train_freq": 2, "batch_size": 64},
}


def ours(agent, env, steps, **settings):
    import tutelage

    marks = []
    with tempfile.TemporaryDirectory() as out:
        tutelage.train(
            agent,
            env,
            steps=steps,
            out=out,
            eval_every=0,
            callback=lambda report: marks.append((report.step, time.perf_counter())),
            progress=False,
            **OURS[agent] | settings,
        )
    first, last = next(mark for mark in marks if mark[0] >= steps // 4), marks[-1]
    return (last[0] - first[0]) / (last[1] - first[1])


def peer(library, agent, env, threads, steps):
    if library == "sbx":  # JAX takes a thread for each core that it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads if library == "stable_baselines3" else 1)
    algorithm = getattr(__import__(library), agent.upper())
    model = algorithm("MlpPolicy", make_vec_env(env, OURS[agent]["envs"]), device="cpu", **PEERS[agent])
    model.learn(steps // 4)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(steps - before, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - started)


if __name__ == "__main__":
    library, agent, env, threads, steps = sys.argv[1:]
    if library == "tutelage":
        print(ours(agent, env, int(steps)))
    else:
        print(peer(library, agent, env, int(threads), int(steps)))
