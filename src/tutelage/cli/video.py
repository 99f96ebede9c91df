"""The commands that lead to a video reward."""

import dataclasses
import shlex
from typing import Any

import numpy as np

import tutelage
from tutelage.cli.subcommand import ENV, CommandResult, Positional, subcommand, table
from tutelage.envs.settings import EnvSettings
from tutelage.video_reward.settings import ClassifierSettings, DemoSettings, TransferSettings

CLIPS = Positional("clips", "CLIPS", "Holds a folder of videos for each label, and best one `none`.")
SOURCE = Positional("source", "FROM", "A folder with videos of the simulator.")
TARGET = Positional("target", "TO", "A folder with videos in the classifier's look.")
UNUSED_BY_DEMOS = EnvSettings.model_fields.keys() - {"env_args", "wrapper", "tasks", "eval_max_steps"}


@subcommand("demos", ENV, settings=DemoSettings, only=DemoSettings.model_fields.keys() - UNUSED_BY_DEMOS)
def demos(env: str, **options: Any) -> CommandResult:
    """Films a scripted policy, with slips, into a folder of clips for each outcome."""
    counts = tutelage.demos(env, **options)
    out = str(options.get("out", DemoSettings().out))
    rows = table({label: f"{count} clips" for label, count in counts.items()})
    return CommandResult({"folder": out, "clips": counts}, f"{rows}\nNext: tutelage reward train {shlex.quote(out)}")


@subcommand("reward train", CLIPS, settings=ClassifierSettings)
def train(clips: str, **options: Any) -> CommandResult:
    """Trains a classifier for --video-reward, and tests it on held-out clips."""
    result = tutelage.train_reward(clips, **options)
    rows = {}
    for index, (label, counts) in enumerate(zip(result.labels, np.array(result.confusion), strict=True)):
        wrong = np.where(np.arange(len(counts)) == index, 0, counts)
        mistake = f"; {wrong.max()} taken for {result.labels[wrong.argmax()]}" if wrong.any() else ""
        rows[label] = f"{counts[index]} of {counts.sum()}{mistake}"
    files = {"file": str(result.file), "picture": str(result.picture)}
    summary = f"Held-out accuracy: {result.accuracy:.1%}\nWrote {result.file} and {result.picture}"
    return CommandResult(dataclasses.asdict(result) | files, f"{table(rows)}\n{summary}")


@subcommand("reward transfer", SOURCE, TARGET, settings=TransferSettings)
def transfer(source: str, target: str, **options: Any) -> CommandResult:
    """Trains a model for --frame-transfer, from frames that need not be paired."""
    path = tutelage.train_transfer(source, target, **options)
    sheet = path.with_suffix(".png")
    return CommandResult({"file": str(path), "picture": str(sheet)}, f"Wrote {path} and {sheet}")


COMMANDS = (demos, train, transfer)
