"""DQN's success on 15-bit flipping, with and without hindsight relabelling: 100 fresh episodes, three seeds."""

import tempfile
from statistics import fmean

from harness import HERE, Results, table

import tutelage

GOALS = HERE.parent / "examples" / "goals.py"
ENV = f"{GOALS}:BitFlip"
STEPS = "40k"


def baseline(policy):
    return tutelage.evaluate(policy, env=ENV, episodes=100, workers=0).success_rate


def success(her, seed):
    with tempfile.TemporaryDirectory() as out:
        run = tutelage.train(
            "dqn", ENV, her=her, steps=STEPS, seed=seed, out=out, workers=0, eval_every=0, progress=False
        )
        return run.evaluate(episodes=100).success_rate


if __name__ == "__main__":
    results = Results("hindsight", __doc__)
    scripts = {"random": "random", "scripted": f"{GOALS}:flip_a_wrong_bit"}
    rates = {name: [results.measure(name, baseline, policy)] for name, policy in scripts.items()}
    for name, her in [("dqn", False), ("dqn --her", True)]:
        rates[name] = [results.measure(f"{name} seed {seed}", success, her, seed) for seed in range(3)]
    table(["Policy", "Success", "Seeds"], [[name, f"{fmean(x):.0%}", x] for name, x in rates.items() if None not in x])
