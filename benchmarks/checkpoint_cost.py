"""The time that a checkpoint takes, as a share of the default 60 s between two of them."""

import shutil

import gymnasium
import numpy as np
from harness import RUNS, Results, table

import tutelage


class Screen(gymnasium.Env):
    """84x84 frames at no cost, so that replay gains new bytes as fast as the agent can take them."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame, self.steps = self.np_random.integers(256, size=(84, 84), dtype=np.uint8), 0
        return self.frame, {}

    def step(self, action):
        self.steps += 1
        return self.frame + np.uint8(self.steps % 256), float(action == 0), False, self.steps == 1000, {}


# The warm-up fills replay, which by default holds 200,000 frames, before any learning.
FULL_REPLAY = {"frame_stack": 4, "warmup_steps": 200_000}
CASES = {
    "ppo HalfCheetah-v5": ("ppo", "HalfCheetah-v5", {}),
    "dqn with a full replay of 84x84 frames": ("dqn", Screen, FULL_REPLAY),
}


def cost(agent, env, settings):
    """Once any warm-up is over and saved, trains at the default interval until a checkpoint is logged."""
    out = RUNS / "checkpoint-cost"
    shutil.rmtree(out, ignore_errors=True)
    settings = settings | {"out": out, "eval_every": 0, "progress": False, "log_every": 1000}
    before = tutelage.train(agent, env, steps=settings.get("warmup_steps", 0) + 2000, **settings)
    start, rows = before.seconds, len(before.metrics)

    def stop(report):
        if report.metrics["time/seconds"] > start + 30 and "time/save" in report.metrics:
            report.stop()

    run = tutelage.train(agent, env, steps="1B", callback=stop, **settings)
    first, last = run.metrics[rows], run.metrics[-1]
    share = last["time/save"] / (last["time/seconds"] - first["time/seconds"])
    shutil.rmtree(out)
    return {
        "seconds": round(last["time/save"], 3),
        "percent": round(100 * share, 2),
        "steps": last["step"] - first["step"],
    }


if __name__ == "__main__":
    results = Results("checkpoint_cost", __doc__)
    costs = {name: results.measure(name, cost, *case) for name, case in CASES.items()}
    table(
        ["Run", "One checkpoint", "Share"],
        [[n, f"{x['seconds']} s", f"{x['percent']}%"] for n, x in costs.items() if x],
    )
