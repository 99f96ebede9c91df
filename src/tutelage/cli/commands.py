"""Each subcommand: its flags, its call into the library, and how its result reads."""

import argparse
import contextlib
import dataclasses
import itertools
import shlex
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tutelage
from tutelage.agents import AGENTS, load_agent
from tutelage.cli import studies, video
from tutelage.cli.flags import ENV_HELP, TRAINED_HELP, Parser
from tutelage.cli.outcome import CommandResult, table
from tutelage.cli.words import Words, is_number
from tutelage.core.errors import UsageError
from tutelage.core.roles import SOLO
from tutelage.envs.settings import EnvSettings
from tutelage.guides import GUIDES
from tutelage.runs.config.command_settings import ChartSettings, EvalSettings, ImagineSettings, WatchSettings
from tutelage.runs.config.run_settings import CHANGEABLE, RUN_MODELS, RunSettings
from tutelage.runs.config.schema import Schema
from tutelage.runs.store.folder import RunFolder
from tutelage.studies.settings import SeedSettings
from tutelage.util.code import Code
from tutelage.worlds import WORLDS

POLICY_HELP = (
    "A run (by default the latest in ./runs), a policy file, random, scripted, teacher, cem, module:function, or "
    "recorded episodes (.npz), whose actions are taken again."
)
TRUST_HELP = "Import the code that the run names, even if you did not train it here."


def train_flags(arguments: Sequence[str]) -> Parser:
    parser = Parser("train", "Trains an agent. Repeating a command with the same --out resumes it.")
    parser.usage = "tutelage train AGENT ENV [options]"
    parser.add_argument(
        "agent",
        metavar="AGENT",
        help=f"{', '.join(AGENTS)}, or file.py:Agent. Put --help after it to see its settings.",
    )
    parser.add_argument("env", metavar="ENV", help=ENV_HELP)
    parser.add_argument("--out", metavar="DIR", help="The run's folder; by default a new one in ./runs.")
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings, which flags override.")
    parser.add_argument(
        "--trust",
        action="store_true",
        help="With a run's config.toml as --config: import the code that it names.",
    )
    parser.add_settings("several runs", SeedSettings, defaults=False)
    parser.add_settings("run settings", RunSettings)
    parser.add_settings("guides", *(guide.settings for guide in GUIDES.values()))
    if agent := _agent_among(arguments, parser.words(arguments)):
        schema = Schema.of(Code.given(agent), _guides_among(arguments))
        title = f"{agent} settings (some defaults depend on the spaces; a run's config.toml has them all)"
        parser.add_settings(title, schema.agent)
        for name, model in schema.guides.items():
            if name not in GUIDES:
                parser.add_settings(f"{name} settings", model)
        parser.known_arguments.append(agent)
    return parser


def _guides_among(arguments: Sequence[str]) -> Any:
    """The user's guides, whose flags must be known before the line is read. A flag overrides a file."""
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    scanner.add_argument("--guide", action="append", nargs="?")
    scanner.add_argument("--config", nargs="?")
    scanner.add_argument("--trust", action="store_true")
    found, _ = scanner.parse_known_args(arguments)
    if found.guide or not found.config:
        return [name for name in found.guide or () if name]
    from tutelage.runs.config.request import guides_in

    return guides_in(Path(found.config), found.trust)


def _agent_among(arguments: Sequence[str], words: Words) -> str | None:
    """The word that names the agent. Its own options are not known yet, and may come before it."""
    first_free = min(words.free, default=len(arguments))
    lists = [[arguments[place] for place in places] for places in words.lists if places and places[0] < first_free]
    for word in itertools.chain(*lists):
        with contextlib.suppress(UsageError):
            load_agent(Code.given(word))
            return word
    # No agent follows an option. The likeliest word is returned all the same, so that its fault is reported.
    free = [arguments[place] for place in words.free]
    spare = [word for values in lists for word in values[1:] if not is_number(word)]
    return next(iter(free if len(free) > 1 else spare + free), None)


def train(agent: str, env: str, **options: Any) -> CommandResult:
    if "seeds" in options:
        return studies.trained_seeds(agent, env, **options)
    return _trained(tutelage.train(agent, env, **options))


def resume_flags(_: Sequence[str]) -> Parser:
    parser = Parser("resume", "Carries on from a run's last checkpoint. A larger --steps extends it.")
    parser.add_argument("run", metavar="RUN", nargs="?", help="The run's folder; by default the latest in ./runs.")
    parser.add_argument("--trust", action="store_true", help=TRUST_HELP)
    parser.add_settings("settings that may change", *RUN_MODELS, only=CHANGEABLE, defaults=False)
    parser.about_others = "Any other setting needs a new run, which --init-from RUN starts from this one's weights."
    return parser


def resume(run: str | None, **options: Any) -> CommandResult:
    return _trained(tutelage.resume(run or RunFolder.latest().name, **options))


def _trained(run: "tutelage.Run") -> CommandResult:
    data: dict[str, Any] = {
        "run": str(run),
        "steps": run.steps,
        "seconds": run.seconds,
        "restarts": run.restarts,
    }
    lines = [
        f"Trained {run.steps:,} steps in {run.seconds:.1f} s"
        + (f", with {run.restarts} restarts." if run.restarts else ".")
    ]
    latest = run.metrics[-1]
    if "eval/return" in latest:
        data["eval_return"] = latest["eval/return"]
        lines.append(f"Evaluation return: {latest['eval/return']:.5g} ± {latest['eval/return_std']:.3g}")
    if "llm/queries" in latest:
        data["costs"] = {name: count for name, count in latest.items() if name.startswith("llm/")}
        lines.append(f"LLM:               {_llm_costs(latest)}")
    lines += [
        f"Learning curve:    {run}/curve.png",
        f"To film it:        tutelage watch {shlex.quote(str(run))}",
    ]
    return CommandResult(data, "\n".join(lines))


def eval_flags(_: Sequence[str]) -> Parser:
    parser = Parser(
        "eval",
        "Plays fresh episodes and reports the return. The environment is as in the run unless changed.",
    )
    parser.usage = "tutelage eval [RUN] [options]"
    parser.add_argument("run", metavar="RUN", nargs="?", help=POLICY_HELP)
    parser.add_settings("settings", EvalSettings)
    return parser


def evaluate(run: str | None, **options: Any) -> CommandResult:
    result = tutelage.evaluate(run or RunFolder.latest().name, **options)
    lowest, highest = min(result.returns), max(result.returns)
    rows = {
        "episodes": f"{result.episodes}" + ("" if result.step is None else f", by the policy of step {result.step:,}"),
        "return": f"{result.return_mean:.5g} ± {result.return_std:.3g}  ({lowest:.5g} to {highest:.5g})",
        "length": f"{result.length_mean:.5g}" + (f" steps, {result.seconds_mean:.4g} s" if result.seconds_mean else ""),
    }
    rows |= {f"return of {player}": f"{mean:.5g}" for player, mean in (result.player_means or {}).items()}
    rows |= {} if result.success_rate is None else {"success": f"{result.success_rate:.1%}"}
    rows |= {f"  {task}": f"{rate:.1%}" for task, rate in (result.task_success or {}).items()}
    rows |= {
        f"info {key}": f"{last:.5g} at the end, {result.info_sum[key]:.5g} summed" for key, last in result.info.items()
    }
    rows |= {"LLM": _llm_costs(result.costs)} if result.costs else {}
    if differ := result.rewards_differ:
        rows["rewards"] = f"differ from the recorded ones in {len(differ)} episodes, first with seed {differ[0]}"
    elif differ is not None:
        rows["rewards"] = "all as recorded"
    return CommandResult(result.as_json(), table(rows), 1 if differ else 0)


def watch_flags(_: Sequence[str]) -> Parser:
    parser = Parser("watch", "Films a policy, or plots its episode if the environment cannot render.")
    parser.usage = "tutelage watch [RUN] [options]"
    parser.add_argument("run", metavar="RUN", nargs="?", help=POLICY_HELP)
    parser.add_settings("settings", WatchSettings)
    return parser


def watch(run: str | None, **options: Any) -> CommandResult:
    path = tutelage.watch(run or RunFolder.latest().name, **options)
    return CommandResult({"file": path and str(path)}, f"Wrote {path}" if path else "")


def chart_flags(_: Sequence[str]) -> Parser:
    parser = Parser("chart", "Draws a policy's value and action over a small state space, or two instructions.")
    parser.add_argument("run", metavar="RUN", nargs="?", help=TRAINED_HELP)
    parser.add_settings(
        "settings", ChartSettings, only=("out", "blend", "seed", "best", "at", "env", "env_args", "trust")
    )
    return parser


def chart(run: str | None, **options: Any) -> CommandResult:
    path = tutelage.chart(run or RunFolder.latest().name, **options)
    return CommandResult({"file": str(path)}, f"Wrote {path}")


def imagine_flags(_: Sequence[str]) -> Parser:
    parser = Parser("imagine", "Shows a world model a few real steps, and has it predict the rest from the actions.")
    parser.usage = "tutelage imagine [RUN] [options]"
    parser.add_argument("run", metavar="RUN", nargs="?", help=TRAINED_HELP)
    parser.add_settings("settings", ImagineSettings)
    return parser


def imagine(run: str | None, **options: Any) -> CommandResult:
    result = tutelage.imagine(run or RunFolder.latest().name, **options)
    files = {"sheet": str(result.sheet)} | ({"video": str(result.video)} if result.video else {})
    furthest = len(result.errors)
    rows = {
        f"{ahead} ahead": f"error {error:.3g}; repeating the last observation seen, {baseline:.3g}"
        for ahead, error, baseline in zip(range(1, furthest + 1), result.errors, result.baseline, strict=True)
        if ahead in (1, 5, 15, furthest)
    }
    return CommandResult(files | {"errors": result.errors, "baseline": result.baseline}, table(rows | files))


def check_flags(_: Sequence[str]) -> Parser:
    parser = Parser("check", "Plays an environment at random, says what is wrong with it, and which agents fit it.")
    parser.add_argument("env", metavar="ENV", help=ENV_HELP)
    parser.add_settings(
        "settings",
        EnvSettings,
        only=EnvSettings.model_fields.keys() - {"action_repeat", "max_restarts", "eval_max_steps"},
    )
    return parser


def check(env: str, **options: Any) -> CommandResult:
    found = tutelage.check(env, **options)
    play = "no episode ended"
    if found.random_return is not None:
        play = f"return {found.random_return:.4g} in episodes of {found.random_length:.4g} steps"
    roles = "; ".join(f"{role}: {', '.join(players)}" for role, players in found.roles.items())
    rows = {} if found.roles == {SOLO: [SOLO]} else {"roles": roles + " (taking turns)" * found.turn_based}
    rows |= {
        "observation": found.observation,
        "action": found.action + (f", masked by its {found.mask}" if found.mask else ""),
        "time limit": f"{found.time_limit or 'none declared'}",
        "renders": "yes" if found.renders else "no; watch will plot it",
        "speed": f"{found.steps_per_second:,.0f} steps/s for one copy"
        + ", stepped alone; training compiles it" * found.compiled,
        "random play": play,
        "agents": ", ".join(name for name, objection in found.agents.items() if objection is None),
    }
    remarks = [f"Problem: {problem}" for problem in found.problems] + [f"Note: {note}" for note in found.notes]
    rows |= {f"not {name}": objection for name, objection in found.agents.items() if objection}
    text = f"{table(rows)}\n\n" + "\n".join(remarks or ["Nothing is wrong."])
    return CommandResult(dataclasses.asdict(found), text, 2 if found.problems else 0)


def list_flags(_: Sequence[str]) -> Parser:
    return Parser("list", "Lists the agents and built-in worlds.")


def list_all() -> CommandResult:
    worlds = {name: listing.summary for name, listing in WORLDS.items()}
    sections = {"Agents": AGENTS, "Built-in worlds (any Gymnasium or PettingZoo environment works too)": worlds}
    text = "\n\n".join(f"{title}\n{textwrap.indent(table(rows), '  ')}" for title, rows in sections.items())
    return CommandResult({"agents": AGENTS, "worlds": worlds}, text)


def _llm_costs(counts: dict[str, float]) -> str:
    return (
        f"{counts['llm/queries']:,} queries, {counts['llm/prompt_tokens']:,} tokens in and "
        f"{counts['llm/completion_tokens']:,} out; {counts['llm/situations']:,} situations, "
        f"{counts['llm/from_cache']:,} of them from the cache"
    )


COMMANDS: dict[str, tuple[Callable[[Sequence[str]], Parser], Callable[..., CommandResult]]] = {
    "train": (train_flags, train),
    "resume": (resume_flags, resume),
    "eval": (eval_flags, evaluate),
    "watch": (watch_flags, watch),
    "chart": (chart_flags, chart),
    "imagine": (imagine_flags, imagine),
    "check": (check_flags, check),
    "report": (studies.report_flags, studies.report),
    "sweep": (studies.sweep_flags, studies.sweep),
    "export": (studies.export_flags, studies.export),
    "demos": (video.demos_flags, video.demos),
    "reward train": (video.train_flags, video.train),
    "reward transfer": (video.transfer_flags, video.transfer),
    "list": (list_flags, list_all),
}
