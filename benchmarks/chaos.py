"""PPO on LunarLander-v3 while one step in 2,000 raises and a worker is killed every few seconds."""

import logging
import random
import shutil
import threading
from contextlib import suppress

import gymnasium
import psutil
from harness import RUNS, Results, table

import tutelage


class Flaky(gymnasium.Wrapper):
    def step(self, action):
        if random.random() < 1 / 2000:
            raise RuntimeError("a fault on purpose")
        return self.env.step(action)


def kill_workers(done, kills):
    while not done.wait(random.uniform(2, 6)):
        with suppress(psutil.NoSuchProcess, IndexError):
            workers = [
                child for child in psutil.Process().children() if "tutelage.envs.workers.main" in child.cmdline()
            ]
            random.choice(workers).kill()
            kills.append(1)


def trial(seed):
    out, done, kills = RUNS / f"chaos-{seed}", threading.Event(), []
    threading.Thread(target=kill_workers, args=(done, kills), daemon=True).start()
    run = tutelage.train("ppo", "LunarLander-v3", steps="1M", seed=seed, wrapper=Flaky, out=out, progress=False)
    done.set()
    score = run.evaluate(episodes=100, wrapper=[]).return_mean
    result = {"workers killed": len(kills), "restarts": run.restarts, "return": round(score, 1)}
    shutil.rmtree(out)
    return result


if __name__ == "__main__":
    logging.getLogger("tutelage").setLevel(logging.ERROR)
    results = Results("chaos", __doc__)
    trials = {seed: results.measure(f"seed {seed}", trial, seed) for seed in range(3)}
    table(["Seed", "Workers killed", "Restarts", "Score"], [[seed, *x.values()] for seed, x in trials.items() if x])
