"""From a script to clips, and from clips to the models behind a video reward."""

import itertools
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from tutelage.collect.factory import EnvFactory
from tutelage.core.errors import UsageError, needing
from tutelage.core.settings import checked
from tutelage.envs.scripts import SCRIPTED
from tutelage.envs.wrappers.video_reward import NONE
from tutelage.util.code import Code
from tutelage.util.jax_setup.backend import running_on
from tutelage.util.spelling import option
from tutelage.util.text_encoder import NO_ENCODER
from tutelage.video_reward.clips import write_clip
from tutelage.video_reward.recorder import SUCCESS, DemoRecorder
from tutelage.video_reward.settings import ClassifierSettings, DemoSettings, TransferSettings

if TYPE_CHECKING:
    from tutelage.video_reward.classifier import TrainedReward

FIRST_SEED = 2_000_000
"""The first seed of demonstrations, apart from those of training and of evaluations."""
LEAST_NOISE, MOST_NOISE = 0.04, 0.8
MOST_FAILURES = 100
CLIP_SECONDS = 2


def demos(env: Any, *, progress: bool = True, **options: Any) -> dict[str, int]:
    """Films a script, with action noise of varied size, and files each clip under what it achieved. Returns the counts.

    Takes the options of `tutelage demos`.
    """
    settings = checked(DemoSettings, {"text_encoder": NO_ENCODER} | options)
    out = settings.out.expanduser()
    policy = settings.policy or Code(SCRIPTED)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not empty. Choose another {option('out')}.")
    with running_on("cpu"):
        env_config = replace(settings.env_config(Code.given(env)), render=True)
        factory = EnvFactory.open(env_config, settings.placement(), settings.timeouts())
    env_info = factory.env_info
    factory.specs.only("tutelage demos")
    if not env_info.renders:
        raise UsageError(f"{env_config.env} does not render, so it cannot be filmed.")
    if not (callable(policy.load()) if policy.imports else policy.name in env_info.scripts):
        advice = f"Name a function of an observation with {option('policy')}."
        raise UsageError(f"{env_config.env} has no {policy} policy. {advice}")
    tasks = [task for task, phrasings in (env_info.instructions or {}).items() if phrasings]
    if odd := [task for task in tasks if Path(task).name != task or task.startswith(".") or task == NONE]:
        raise UsageError(f"The task {odd[0]!r} cannot be the name of a folder of clips.")
    wanted = dict.fromkeys(tasks or [SUCCESS], settings.clips)
    wanted[NONE] = sum(wanted.values())

    counts, failures = Counter[str](), Counter[str]()
    generator = np.random.default_rng(settings.seed)
    limits = (settings.frames, settings.size, env_info.episode_cap(settings.eval_max_steps))
    display = Progress(console=Console(stderr=True), disable=not progress)
    with closing(factory.service(DemoRecorder, "in demos")) as recorder, display:
        bar = display.add_task("Filming", total=sum(wanted.values()))
        seeds = itertools.count(FIRST_SEED + settings.seed)
        trial = recorder.call("record", policy, next(seeds), tasks[0] if tasks else "", 0.0, *limits)
        is_judged = trial.label is not None
        while short := [label for label, count in wanted.items() if counts[label] < count]:
            aim = str(generator.choice([label for label in short if label != NONE] or short))
            seed = next(seeds)
            task = ""
            if tasks:
                task = aim if aim in tasks else str(generator.choice(tasks))
            noise = float(np.exp(generator.uniform(np.log(LEAST_NOISE), np.log(MOST_NOISE))))
            # With nobody to say what came of it, a clip is either the plain script or random play.
            noise = noise if is_judged and failures[aim] < 5 else float(aim == NONE)
            label, frames = recorder.call("record", policy, seed, task, noise, *limits)
            label = (label or NONE) if is_judged else aim
            failures[aim] = 0 if label == aim else failures[aim] + 1
            if failures[aim] >= MOST_FAILURES:
                raise UsageError(f"{MOST_FAILURES} tries in a row gave no clip for {aim}. Those so far are in {out}.")
            if counts[label] < wanted.get(label, 0):
                write_clip(out / label / f"{seed}.mp4", frames, settings.frames / CLIP_SECONDS)
                counts[label] += 1
                display.advance(bar)
    return {label: counts[label] for label in wanted}


def train_reward(clips: Path | str, *, progress: bool = True, **options: Any) -> "TrainedReward":
    """Trains a classifier on a folder of videos for each label. Takes the options of `tutelage reward train`."""
    with needing("onnx", "tutelage reward"):
        from tutelage.video_reward.classifier import train_classifier

    with running_on("auto"):
        return train_classifier(Path(clips).expanduser(), checked(ClassifierSettings, options), progress)


def train_transfer(source: Path | str, target: Path | str, *, progress: bool = True, **options: Any) -> Path:
    """Learns to redraw one folder's frames in another's look. Takes the options of `tutelage reward transfer`."""
    with needing("onnx", "tutelage reward"):
        from tutelage.video_reward.transfer import train_transfer

    source, target = Path(source).expanduser(), Path(target).expanduser()
    with running_on("auto"):
        return train_transfer(source, target, checked(TransferSettings, options), progress)
