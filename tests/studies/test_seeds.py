"""How `--seeds` shares a machine out."""

import os
from pathlib import Path

import probes
import pytest
from helpers import DEFAULTS, SMALL

import tutelage
from tutelage.studies.seeds import lanes


def test_the_cards_are_dealt_out_in_turn(monkeypatch):
    monkeypatch.setattr(lanes, "usable_cores", lambda: list(range(8)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 5,GPU-a")
    assert lanes.lanes_for(4) == [((0, 1), "2"), ((2, 3), "5"), ((4, 5), "GPU-a"), ((6, 7), "2")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert [lane.variables for lane in lanes.lanes_for(2)] == [{}, {}]


@pytest.mark.slow
def test_seeds_that_fit_only_one_at_a_time_take_turns(monkeypatch):
    """Each needs about 3 GB of the 4, and a second lane would have the second card."""
    monkeypatch.setattr(lanes, "usable_cores", lambda: [min(os.sched_getaffinity(0))] * 2)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4000")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a,b")

    def note(report):
        with Path("order").open("a") as file:
            file.write(f"{report.folder.name} {os.environ['CUDA_VISIBLE_DEVICES']}\n")

    settings = DEFAULTS | SMALL["dqn"] | {"replay_size": "100M", "steps": 300, "callback": note, "device": "cpu"}
    runs = tutelage.train_seeds("dqn", probes.Probe, seeds=2, out="seeds", progress=False, **settings)
    assert [run.steps >= 300 for run in runs] == [True, True]
    order = Path("order").read_text().splitlines()
    assert list(dict.fromkeys(order)) in (["seed-0 a", "seed-1 a"], ["seed-1 a", "seed-0 a"])
