"""The commands that take a result further: reports, sweeps and export."""

import shlex
from collections.abc import Sequence
from typing import Any

import tutelage
from tutelage.cli.flags import Parser
from tutelage.cli.subcommand import TRAINED, CommandResult, Positional, subcommand, table
from tutelage.runs.config.command_settings import ExportSettings
from tutelage.runs.store.folder import RunFolder
from tutelage.studies.settings import ReportSettings

RUNS = Positional("runs", "RUN", "Runs, or folders of runs; by default ./runs.", nargs="*")
SWEEP_FILE = Positional("file", "FILE", "A TOML file with agent, env, [settings] and [space].")


def run_summary(run: "tutelage.Run") -> dict[str, Any]:
    summary = {"run": str(run), "steps": run.steps, "seconds": run.seconds, "restarts": run.restarts}
    rows = run.metrics
    if "eval/return" in rows[-1]:
        summary["eval_return"] = rows[-1]["eval/return"]
    if lengths := [row[name] for row in rows for name in ("episode/length", "eval/length") if name in row]:
        summary["episode_length"] = lengths[-1]
    return summary | {"diagnoses": [diagnosis._asdict() for diagnosis in run.diagnoses]}


def trained_seeds(agent: str, env: str, **options: Any) -> CommandResult:
    runs = tutelage.train_seeds(agent, env, **options)
    summaries = [run_summary(run) for run in runs]
    rows = {}
    for summary in summaries:
        score = f", evaluation return {summary['eval_return']:.5g}" if "eval_return" in summary else ""
        rows[summary["run"]] = f"{summary['steps']:,} steps in {summary['seconds']:.1f} s{score}"
    folder = str(runs[0]).rpartition("/")[0] or "."
    totals = {name: sum(getattr(run, name) for run in runs) for name in ("steps", "seconds", "restarts")}
    text = f"{table(rows)}\nTo compare them: tutelage report {shlex.quote(folder)}"
    text += "".join(f"\n\n{run}: {diagnosis}" for run in runs for diagnosis in run.diagnoses)
    return CommandResult({"run": folder, **totals, "runs": summaries}, text)


@subcommand("report", RUNS, settings=ReportSettings)
def report(runs: list[str], **options: Any) -> CommandResult:
    """Compares runs, grouped by the settings in which they differ."""
    files = [str(path) for path in tutelage.report(*runs, **options)]
    return CommandResult({"file": files[0], "files": files}, f"Wrote {', '.join(files)}")


def _add_sweep_flags(parser: Parser, _: Sequence[str]) -> None:
    out_help = "The sweep's folder, which every node must see; by default in ./runs."
    parser.add_argument("--out", metavar="DIR", help=out_help)
    parser.add_argument("--address", default="", help="Join the Ray cluster at this address, or auto.")


@subcommand("sweep", SWEEP_FILE, add_flags=_add_sweep_flags)
def sweep(file: str, **options: Any) -> CommandResult:
    """Searches for good settings on Ray Tune. Repeating the command resumes it."""
    found = tutelage.sweep(file, **options)
    rows = {name: str(value) for name, value in found.chosen.items()}
    rows["score in the search"] = f"{found.search_score:.5g}, the best of {len(found.trials)} trials"
    rows["on fresh seeds"] = f"{found.check.value:.5g}  ({', '.join(f'{score:.5g}' for score in found.check_scores)})"
    data = {"config": str(found.config), "chosen": found.chosen, "search_score": found.search_score}
    data |= {"check_scores": found.check_scores, "check_mean": found.check.value, "trials": found.trials}
    return CommandResult(data, f"{table(rows)}\nWrote {found.config}, for tutelage train --config.")


@subcommand("export", TRAINED, settings=ExportSettings)
def export(run: str | None, **options: Any) -> CommandResult:
    """Writes a policy as one ONNX file, once it is seen to act as the policy does."""
    path = tutelage.export(run or RunFolder.latest().name, **options)
    return CommandResult({"file": str(path)}, f"Wrote {path}")


COMMANDS = (report, sweep, export)
