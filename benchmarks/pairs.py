"""Each agent with each guide and kind of environment: it resumes exactly, or is refused before it writes anything."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from harness import HERE, Results

sys.path.append(str(HERE.parent / "tests" / "support"))
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling is nearly all that these runs do

from anything import Anything, Together, in_turn, teach
from helpers import AGENTS, assert_resumes_exactly
from told import make_classifier, make_encoder

import tutelage

STEPS = 450


def anything(*shows, **settings):
    return lambda actions: (Anything, {"env_args": {"actions": actions, "shows": list(shows)}, **settings})


def game(env, **settings):
    return lambda actions: (env, {"env_args": {"actions": actions}, **settings})


KINDS = {
    "A discrete choice": lambda _: anything()("choice"),
    "Continuous actions": lambda _: anything()("box"),
    "Mixed actions": lambda _: anything()("mixed"),
    "An action mask": lambda _: anything("mask")("choice"),
    "Pictures": anything("picture", channels=6),
    "Text": lambda actions: anything("tasks", text_encoder=make_encoder("encoder"))(actions),
    "`--memory` and `--frame-stack`": anything(memory="gru", frame_stack=2, memory_size=16),
    "A compiled world": lambda actions: ("tutelage/Pusher-v0", {"env_args": {"continuous": actions == "box", "dt": 1}}),
    "Players at once": game(Together),
    "Players in turn": game(in_turn),
}
GUIDES = {
    "`--teacher`": lambda actions: anything(teacher=teach[actions])(actions),
    "`--her`": anything("goals", her=True),
    "`--relabel`": anything("tasks", relabel=True, text_encoder="code"),
    "`--video-reward`": lambda actions: anything(video_reward=make_classifier("a.onnx"), video_label="left")(actions),
    "`--clip-rewards`": anything(clip_rewards=True),
    "`--svo`": game(Together, svo=45),
    "`--cpc`": anything(cpc=True, cpc_steps=2, memory="gru", memory_size=16),
    "`--curl`": anything("picture", curl=True, channels=6),
    "`--drq`": anything("picture", drq=True, channels=6),
}


def tried(agent, case):
    """An empty text if it works, and otherwise the reason that it gave."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        env, settings = case("box" if agent in ("sac", "td3") else "choice")
        try:
            assert_resumes_exactly(agent, env, STEPS, eval_every=0, **settings)
        except tutelage.UsageError as error:
            assert not Path("whole").exists(), f"refused too late: {error}"
            return str(error)
    return ""


def write_page(outcomes):
    reasons = {}
    lines = [
        "# What combines",
        "",
        "`benchmarks/pairs.py` writes this page. A tick means that the pair trained, and",
    ]
    lines += ["resumed to the same bits. A number means that it was refused at the start, for the reason below."]
    for title, cases in (("Environment", KINDS), ("Guide", GUIDES)):
        lines += ["", f"| {title} | {' | '.join(AGENTS)} |", "|---" * (1 + len(AGENTS)) + "|"]
        for name in cases:
            cells = []
            for agent in AGENTS:
                reason = outcomes[agent, name]
                general = reason.replace(f"{agent} needs", "It needs")
                cells.append(str(reasons.setdefault(general, len(reasons) + 1)) if reason else "✓")
            lines.append(f"| {name} | {' | '.join(cells)} |")
    lines += ["", *(f"{number}. {reason}" for reason, number in reasons.items()), ""]
    (HERE.parent / "docs" / "combinations.md").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    results = Results("pairs", __doc__)
    cases = [(agent, name, case) for agent in AGENTS for name, case in (KINDS | GUIDES).items()]
    outcomes = {(agent, name): results.measure(f"{agent} {name}", tried, agent, case) for agent, name, case in cases}
    if None not in outcomes.values():
        write_page(outcomes)
