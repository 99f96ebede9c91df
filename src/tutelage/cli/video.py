"""The commands that lead to a video reward."""

import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

import tutelage
from tutelage.cli.flags import ENV_HELP, Parser
from tutelage.cli.outcome import CommandResult, table
from tutelage.envs.settings import EnvSettings
from tutelage.video_reward.settings import ClassifierSettings, DemoSettings, TransferSettings


def demos_flags(_: Sequence[str]) -> Parser:
    parser = Parser("demos", "Films a scripted policy, with slips, into a folder of clips for each outcome.")
    parser.add_argument("env", metavar="ENV", help=ENV_HELP)
    own = DemoSettings.model_fields.keys() - EnvSettings.model_fields.keys()
    parser.add_settings("settings", DemoSettings, only={*own, "env_args", "wrapper", "tasks", "eval_max_steps"})
    return parser


def demos(env: str, **options: Any) -> CommandResult:
    counts, out = tutelage.demos(env, **options), str(options.get("out", DemoSettings().out))
    rows = table({label: f"{count} clips" for label, count in counts.items()})
    return CommandResult({"folder": out, "clips": counts}, f"{rows}\nNext: tutelage reward train {shlex.quote(out)}")


def train_flags(_: Sequence[str]) -> Parser:
    parser = Parser("reward train", "Trains a classifier for --video-reward, and tests it on held-out clips.")
    parser.add_argument("clips", metavar="CLIPS", help="Holds a folder of videos for each label, and best one `none`.")
    parser.add_settings("settings", ClassifierSettings)
    return parser


def train(clips: str, **options: Any) -> CommandResult:
    result = tutelage.train_reward(clips, **options)
    rows = {}
    for place, (label, counts) in enumerate(zip(result.labels, np.array(result.confusion), strict=True)):
        wrong = np.where(np.arange(len(counts)) == place, 0, counts)
        mistake = f"; {wrong.max()} taken for {result.labels[wrong.argmax()]}" if wrong.any() else ""
        rows[label] = f"{counts[place]} of {counts.sum()}{mistake}"
    files = {"file": str(result.file), "picture": str(result.picture)}
    summary = f"Held-out accuracy: {result.accuracy:.1%}\nWrote {result.file} and {result.picture}"
    return CommandResult(dataclasses.asdict(result) | files, f"{table(rows)}\n{summary}")


def transfer_flags(_: Sequence[str]) -> Parser:
    parser = Parser("reward transfer", "Trains a model for --frame-transfer, from frames that need not be paired.")
    parser.add_argument("source", metavar="FROM", help="A folder with videos of the simulator.")
    parser.add_argument("target", metavar="TO", help="A folder with videos in the classifier's look.")
    parser.add_settings("settings", TransferSettings)
    return parser


def transfer(source: str, target: str, **options: Any) -> CommandResult:
    path = tutelage.train_transfer(source, target, **options)
    sheet = path.with_suffix(".png")
    return CommandResult({"file": str(path), "picture": str(sheet)}, f"Wrote {path} and {sheet}")
