"""The time that a checkpoint takes, as a share of the default 60 s between two of them."""

import shutil

from harness import RUNS, Results, table

import tutelage

CASES = {
    "ppo CartPole-v1": ("ppo", "CartPole-v1", {}),
    "ppo HalfCheetah-v5": ("ppo", "HalfCheetah-v5", {}),
}


def cost(agent, env, settings):
    """Trains at the default interval until a checkpoint has been made and its time logged."""
    out = RUNS / "checkpoint-cost"
    shutil.rmtree(out, ignore_errors=True)

    def stop(report):
        if "time/save" in report.metrics:
            report.stop()

    run = tutelage.train(agent, env, steps="1B", out=out, eval_every=0, callback=stop, progress=False, **settings)
    seconds = run.metrics[-1]["time/save"]
    result = {"seconds": round(seconds, 4), "percent": round(100 * seconds / run.seconds, 3)}
    shutil.rmtree(out)
    return result


if __name__ == "__main__":
    results = Results("checkpoint_cost", __doc__)
    costs = {name: results.measure(name, cost, *case) for name, case in CASES.items()}
    table(
        ["Run", "One checkpoint", "Share"],
        [[n, f"{x['seconds']} s", f"{x['percent']}%"] for n, x in costs.items() if x],
    )
