"""Compiled PPO beside rejax, and the worker pool beside vector environments and EnvPool. Use a quiet machine."""

import time
from contextlib import closing

import gymnasium
import numpy as np
from harness import Results, table
from timed_run import ours

COPIES, SECONDS = 16, 2
ENVS = ("CartPole-v1", "LunarLander-v3", "HalfCheetah-v5")


def rejax_speed(steps=1_000_000):
    """At speed.py's settings, with its evaluation taken out."""
    import jax
    import rejax

    sizes = {"num_envs": 16, "num_steps": 128, "num_epochs": 4, "num_minibatches": 8, "normalize_observations": True}
    networks = {"hidden_layer_sizes": (64, 64), "activation": "tanh"}
    ppo = rejax.PPO.create(env="CartPole-v1", total_timesteps=steps, eval_freq=steps, agent_kwargs=networks, **sizes)
    train = jax.jit(ppo.replace(eval_callback=lambda *_: ()).train).lower(jax.random.PRNGKey(0)).compile()
    started = time.perf_counter()
    state = jax.block_until_ready(train(jax.random.PRNGKey(0)))[0]
    return round(int(state.global_step) / (time.perf_counter() - started))


def rate(step, actions):
    """Rows a second, resets included, under a fixed list of random actions."""
    for action in actions[:20]:
        step(action)
    rows, started = 0, time.perf_counter()
    while time.perf_counter() - started < SECONDS:
        step(actions[rows % len(actions)])
        rows += 1
    return round(rows * COPIES / (time.perf_counter() - started))


def random_actions(env):
    space = gymnasium.vector.utils.batch_space(gymnasium.make(env).action_space, COPIES)
    space.seed(0)
    return [space.sample() for _ in range(500)]


def pool_speed(env):
    from tutelage.collect.pool import Pool
    from tutelage.collect.source import Seeds
    from tutelage.collect.stepping import step_rows
    from tutelage.envs.probe import probe
    from tutelage.envs.settings import EnvSettings
    from tutelage.envs.workers.shared_buffer import copy_dtype
    from tutelage.envs.workers.worker_envs import WorkerConfig
    from tutelage.util.code import Code

    settings = EnvSettings()
    env_config = settings.env_config(Code(env)).located()
    specs = probe(env_config, settings.timeouts(), settings.placement()).specs
    config = WorkerConfig(env_config, specs, {})
    rows = np.empty((1, COPIES, copy_dtype(specs).itemsize), np.uint8)
    with closing(Pool(config, COPIES, settings.placement(), settings.timeouts(), env)) as pool:
        pool.assign(Seeds(0), np.arange(COPIES))

        def step(actions):
            step_rows(pool, lambda *_: None, actions.reshape(1, COPIES, -1), rows, in_lockstep=True)

        return rate(step, random_actions(env))


def vector_speed(env, mode):
    with closing(gymnasium.make_vec(env, COPIES, mode, disable_env_checker=True)) as vector:
        vector.reset(seed=0)
        return rate(vector.step, random_actions(env))


def envpool_speed(env):
    import envpool

    vector = envpool.make_gymnasium(env, num_envs=COPIES)
    vector.reset()
    return rate(vector.step, random_actions(env))


if __name__ == "__main__":
    results = Results("collectors", __doc__)
    compiled = results.measure("compiled tutelage", lambda: round(ours("ppo", "tutelage/CartPole-v0", 1_000_000)))
    table(
        ["Steps/s", "Tutelage", "rejax on gymnax"],
        [["PPO on CartPole", compiled, results.measure("rejax", rejax_speed)]],
    )
    rows = [
        [
            env,
            results.measure(f"pool {env}", pool_speed, env),
            *(results.measure(f"{mode} {env}", vector_speed, env, mode) for mode in ("sync", "async")),
            results.measure(f"envpool {env}", envpool_speed, env),
        ]
        for env in ENVS
    ]
    table(["Steps/s", "Our workers", "SyncVectorEnv", "AsyncVectorEnv", "EnvPool"], rows)
