"""A digest of the weights and metrics of a short run of each kind. A change that keeps behaviour keeps every digest.

Run it before and after such a change, on one machine, and compare the output. Arguments choose among the runs.
"""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

import tutelage
from tutelage.util.files import FORMAT

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from storing import REPLAY, RUNS, TINY

MORE = {
    "awkward": ("ppo", "stored_envs:Awkward", TINY | {"channels": 3}),
    "hindsight": ("sac", "goal_envs:Parking", REPLAY | {"her": True, "clip_rewards": True}),
    "relabel": ("sac", "told:Slider", REPLAY | {"relabel": True, "text_encoder": "code"}),
    "commons": ("a2c", "tutelage/Commons-v0", TINY | {"svo": 45, "memory": "gru", "memory_size": 4, "cpc": True}),
}


def fingerprint(run):
    digest = hashlib.sha256()
    for name, values in sorted(load_file(run.path / "policy.safetensors").items()):
        digest.update(name.encode() + values.tobytes())
    for row in run.metrics:
        digest.update(repr(sorted(item for item in row.items() if not item[0].startswith("time/"))).encode())
    return digest.hexdigest()[:16]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for kind, (agent, env, settings) in (RUNS | MORE).items():
            if kind in sys.argv[1:] or not sys.argv[1:]:
                out = f"format-{FORMAT}-{kind}"  # as the runs name each other
                print(kind, fingerprint(tutelage.train(agent, env, out=out, workers=0, progress=False, **settings)))
