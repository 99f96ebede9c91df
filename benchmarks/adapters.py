"""PPO on other libraries' batched environments: its scores, and its speed of collection beside a bare loop's.

The bare loop has the same policy and the library's own auto-reset, and keeps nothing. Use a quiet machine.
"""

import tempfile
import time
from statistics import mean, median

import gymnasium
import jax
import numpy as np
from harness import Results, table

import tutelage

COPIES, ROWS, SECONDS = 16, 128, 3
SEEDS = (0, 1, 2)


def vector_cartpole():
    return gymnasium.make_vec("CartPole-v1", num_envs=COPIES)


def pgx_breakout():
    import pgx

    return pgx.make("minatar-breakout")


def brax_pendulum():
    from brax import envs

    return envs.create("inverted_pendulum")


def acting(policy):
    """Returns the policy as a function of a batch of observations and a key."""
    space = policy.spaces.observation
    (part,) = (part for part in space.parts if "mask" not in part.name)
    example = space.assemble({part.name: np.ones(part.shape) for part in space.parts})
    step = policy._step([example] * COPIES, None, np.zeros(COPIES, bool))

    def act(observations, key):
        seen = step._replace(observation=step.observation | {part.name: observations.astype(part.stored_dtype)})
        return policy._act[True](policy._weights, policy.initial_memory(COPIES), seen, key)[1]

    return act


def vector_rollout(act):
    vector, act = vector_cartpole(), jax.jit(act)

    def rollout(observations, keys):
        for key in np.asarray(keys):
            observations = vector.step(np.asarray(act(observations, key))[:, 0].astype(int))[0]
        return observations

    return rollout, vector.reset(seed=0)[0]


def scanned(advance):
    return jax.jit(lambda state, keys: jax.lax.scan(lambda state, key: (advance(state, key), None), state, keys)[0])


def pgx_rollout(act):
    from pgx.experimental import auto_reset

    env = pgx_breakout()
    step = jax.vmap(auto_reset(env.step, env.init))

    def advance(state, key):
        return step(state, act(state.observation, key)[:, 0].astype(int), jax.random.split(key, COPIES))

    return scanned(advance), jax.jit(jax.vmap(env.init))(jax.random.split(jax.random.PRNGKey(0), COPIES))


def brax_rollout(act):
    from brax import envs

    env = envs.create("inverted_pendulum", batch_size=COPIES)
    return scanned(lambda state, key: env.step(state, act(state.obs, key))), jax.jit(env.reset)(jax.random.PRNGKey(0))


def bare_speed(rollout, state):
    keys = jax.random.split(jax.random.PRNGKey(1), ROWS)
    for _ in range(2):
        state = jax.block_until_ready(rollout(state, keys))
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < SECONDS:
        state = jax.block_until_ready(rollout(state, keys))
        count += 1
    return round(count * ROWS * COPIES / (time.perf_counter() - started))


def collecting_speed(rows):
    """Steps for each second of acting and stepping, over the second half of a run."""
    first, *rest = rows[len(rows) // 2 :]
    return round((rest[-1]["step"] - first["step"]) / sum(row.get("time/act", 0) + row["time/collect"] for row in rest))


def trained(env, steps, make_rollout, seed):
    with tempfile.TemporaryDirectory() as out:
        settings = {"envs": COPIES, "rollout_steps": ROWS, "eval_every": 0, "progress": False}
        run = tutelage.train("ppo", env, steps=steps, seed=seed, out=out, **settings)
        bare = bare_speed(*make_rollout(acting(run.policy())))
        score = run.evaluate(episodes=100).return_mean
        return {"return": round(score, 2), "speed": collecting_speed(run.metrics), "bare": bare}


def baselines(env):
    """The returns of random play and of the best constant action."""

    def constant(action):
        return tutelage.evaluate(lambda observation: action, env=env, episodes=20, eval_max_steps=1000).return_mean

    actions = {vector_cartpole: range(2), pgx_breakout: range(3), brax_pendulum: np.float32([[-1], [0], [1]])}[env]
    return [tutelage.evaluate("random", env=env, episodes=100).return_mean, max(map(constant, actions))]


CASES = {
    "Gymnasium's vectorised CartPole-v1": (vector_cartpole, 200_000, vector_rollout),
    "Pgx's MinAtar Breakout": (pgx_breakout, 500_000, pgx_rollout),
    "Brax's inverted pendulum": (brax_pendulum, 200_000, brax_rollout),
}

if __name__ == "__main__":
    results, rows = Results("adapters", __doc__), []
    for name, case in CASES.items():
        runs = [results.measure(f"{name} seed {seed}", trained, *case, seed) for seed in SEEDS]
        trivial = results.measure(f"{name} baselines", baselines, case[0])
        if all(runs) and trivial:
            returns = [run["return"] for run in runs]
            speed, ratio = median(run["speed"] for run in runs), median(run["speed"] / run["bare"] for run in runs)
            rows.append([name, case[1], mean(returns), returns, *trivial, speed, f"{ratio:.0%}"])
    table(["Environment", "Steps", "Score", "Seeds", "Random", "Constant", "Collected a second", "Of bare"], rows)
