"""One library training on one environment in this process: `timed_run.py LIBRARY AGENT ENV THREADS STEPS`.

Prints the environment steps per second over the last three quarters of the run.
"""

import os
import sys
import tempfile
import time

OURS = {
    "ppo": {"envs": 16, "rollout_steps": 128, "batch_size": 256, "epochs": 4, "hidden": [64, 64]},
}
PEERS = {
    "ppo": {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "policy_kwargs": {"net_arch": [64, 64]}},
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
