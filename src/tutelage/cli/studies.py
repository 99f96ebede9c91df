"""The commands that take a result further: reports, sweeps and export."""

import shlex
from collections.abc import Sequence
from typing import Any

import tutelage
from tutelage.cli.flags import TRAINED_HELP, Parser
from tutelage.cli.outcome import CommandResult, table
from tutelage.runs.config.command_settings import ExportSettings
from tutelage.runs.store.folder import RunFolder
from tutelage.studies.settings import ReportSettings


def trained_seeds(agent: str, env: str, **options: Any) -> CommandResult:
    runs = tutelage.train_seeds(agent, env, **options)
    facts = [
        {"run": str(run), "steps": run.steps, "seconds": run.seconds, "restarts": run.restarts}
        | {name.replace("/", "_"): value for name, value in run.metrics[-1].items() if name == "eval/return"}
        for run in runs
    ]
    rows = {
        str(its["run"]): f"{its['steps']:,} steps in {its['seconds']:.1f} s"
        + (f", evaluation return {its['eval_return']:.5g}" if "eval_return" in its else "")
        for its in facts
    }
    folder = str(runs[0]).rpartition("/")[0] or "."
    totals = {name: sum(getattr(run, name) for run in runs) for name in ("steps", "seconds", "restarts")}
    text = f"{table(rows)}\nTo compare them: tutelage report {shlex.quote(folder)}"
    return CommandResult({"run": folder, **totals, "runs": facts}, text)


def report_flags(_: Sequence[str]) -> Parser:
    parser = Parser("report", "Compares runs, grouped by the settings in which they differ.")
    parser.add_argument("runs", metavar="RUN", nargs="*", help="Runs, or folders of runs; by default ./runs.")
    parser.add_settings("settings", ReportSettings)
    return parser


def report(runs: list[str], **options: Any) -> CommandResult:
    files = [str(path) for path in tutelage.report(*runs, **options)]
    return CommandResult({"file": files[0], "files": files}, f"Wrote {', '.join(files)}")


def sweep_flags(_: Sequence[str]) -> Parser:
    parser = Parser("sweep", "Searches for good settings on Ray Tune. Repeating the command resumes it.")
    parser.add_argument("file", metavar="FILE", help="A TOML file with agent, env, [settings] and [space].")
    parser.add_argument(
        "--out", metavar="DIR", help="The sweep's folder, which every node must see; by default in ./runs."
    )
    parser.add_argument("--address", default="", help="Join the Ray cluster at this address, or auto.")
    return parser


def sweep(file: str, **options: Any) -> CommandResult:
    found = tutelage.sweep(file, **options)
    rows = {name: str(value) for name, value in found.chosen.items()}
    rows["score in the search"] = f"{found.search_score:.5g}, the best of {len(found.trials)} trials"
    rows["on fresh seeds"] = f"{found.check.value:.5g}  ({', '.join(f'{score:.5g}' for score in found.check_scores)})"
    data = {"config": str(found.config), "chosen": found.chosen, "search_score": found.search_score}
    data |= {"check_scores": found.check_scores, "check_mean": found.check.value, "trials": found.trials}
    return CommandResult(data, f"{table(rows)}\nWrote {found.config}, for tutelage train --config.")


def export_flags(_: Sequence[str]) -> Parser:
    parser = Parser("export", "Writes a policy as one ONNX file, once it is seen to act as the policy does.")
    parser.add_argument("run", metavar="RUN", nargs="?", help=TRAINED_HELP)
    parser.add_settings("settings", ExportSettings)
    return parser


def export(run: str | None, **options: Any) -> CommandResult:
    path = tutelage.export(run or RunFolder.latest().name, **options)
    return CommandResult({"file": str(path)}, f"Wrote {path}")
