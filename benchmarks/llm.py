"""Whole runs on DoorKey and Taxi taught by a real LLM, each then repeated offline from its stored answers."""

import shutil

import llama
from harness import HERE, RUNS, Results, table

import tutelage

CASES = {
    "DoorKey": ("tutelage/DoorKey-v0", {}, {"steps": 300_000}),
    "Taxi": ("Taxi-v4", {"briefing": f"{HERE.parent}/examples/taxi.py:briefing"}, {"steps": 300_000}),
}


def score(policy, **options):
    result = tutelage.evaluate(policy, episodes=100, workers=0, **options)
    return {"return": round(result.return_mean, 3), "success": result.success_rate}


def taught(name, env, briefing, settings):
    folder = RUNS / f"llm-{name}"
    llm = {"model": llama.MODEL, "cache": folder / "answers.jsonl", "timeout": 300}
    usual = settings | {"progress": False, "eval_every": 0, "workers": 0}
    with llama.serving() as url:
        run = tutelage.train(
            "ppo", env, teacher="llm", llm=llm | {"url": url}, out=folder / "live", **briefing, **usual
        )
        teacher = score("teacher", env=env, llm=llm | {"url": url}, **briefing)
    again = tutelage.train(
        "ppo", env, teacher="llm", llm=llm | {"offline": True}, out=folder / "offline", **briefing, **usual
    )
    result = {
        "random": score("random", env=env),
        "teacher": teacher,
        "student": score(run),
        "alone": score(tutelage.train("ppo", env, out=folder / "alone", **usual)),
        "seconds": round(run.seconds),
        "repeats offline": len({(each.path / "policy.safetensors").read_bytes() for each in (run, again)}) == 1,
    } | {key: value for key, value in run.metrics[-1].items() if key.startswith("llm/")}
    shutil.copy(llm["cache"], HERE / "results" / f"llm-{name}.jsonl")
    shutil.rmtree(folder)
    return result


COUNTS = ("situations", "queries", "prompt_tokens", "completion_tokens")

if __name__ == "__main__":
    results = Results("llm", __doc__)
    found = {name: results.measure(name, taught, name, *case) for name, case in CASES.items()}
    rows = [
        [
            name,
            *(its[who]["return"] for who in ("random", "teacher", "student", "alone")),
            *(its[f"llm/{key}"] for key in COUNTS),
        ]
        for name, its in found.items()
        if its
    ]
    table(
        ["Return", "Random", "The LLM alone", "Its student", "PPO alone", "Situations", "Queries", "Tokens in", "Out"],
        rows,
    )
