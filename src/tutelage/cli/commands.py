"""Each subcommand: its flags, its call into the library, and how its result reads."""

import argparse
import contextlib
import dataclasses
import itertools
import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tutelage
from tutelage.agents import AGENTS, load_agent
from tutelage.cli import studies, video
from tutelage.cli.flags import Parser
from tutelage.cli.subcommand import ENV, TRAINED, CommandResult, Positional, subcommand, table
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
POLICY = Positional("run", "RUN", POLICY_HELP, nargs="?")
RUN = Positional("run", "RUN", "The run's folder; by default the latest in ./runs.", nargs="?")
AGENT = Positional("agent", "AGENT", f"{', '.join(AGENTS)}, or file.py:Agent. Put --help after it to see its settings.")
CHART_FLAGS = ("out", "blend", "seed", "best", "at", "env", "env_args", "trust")
CHECK_FLAGS = EnvSettings.model_fields.keys() - {"action_repeat", "max_restarts", "eval_max_steps"}


def _add_train_flags(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("--out", metavar="DIR", help="The run's folder; by default a new one in ./runs.")
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings, which flags override.")
    trust_help = "With a run's config.toml as --config: import the code that it names."
    parser.add_argument("--trust", action="store_true", help=trust_help)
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


def _guides_among(arguments: Sequence[str]) -> Any:
    """Returns the user's guides, whose flags must be known before the line is parsed. A flag overrides a file."""
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    scanner.add_argument("--guide", action="append", nargs="?")
    scanner.add_argument("--config", nargs="?")
    scanner.add_argument("--trust", action="store_true")
    found, _ = scanner.parse_known_args(arguments)
    if found.guide or not (found.config and Path(found.config).expanduser().is_file()):
        return [name for name in found.guide or () if name]
    from tutelage.runs.config.request import guides_in

    return guides_in(Path(found.config), found.trust)


def _agent_among(arguments: Sequence[str], words: Words) -> str | None:
    """Returns the word that names the agent. The agent's own options are not known yet, and may come before it."""
    first_free = min(words.free, default=len(arguments))
    earlier = [indices for indices in words.lists if indices and indices[0] < first_free]
    lists = [[arguments[index] for index in indices] for indices in earlier]
    for word in itertools.chain(*lists):
        with contextlib.suppress(UsageError):
            load_agent(Code.given(word))
            return word
    # No agent follows an option. The likeliest word is returned all the same, so that its fault is reported.
    free = [arguments[index] for index in words.free]
    spare = [word for values in lists for word in values[1:] if not is_number(word)]
    return next(iter(free if len(free) > 1 else spare + free), None)


@subcommand("train", AGENT, ENV, add_flags=_add_train_flags, usage="tutelage train AGENT ENV [options]")
def train(agent: str, env: str, **options: Any) -> CommandResult:
    """Trains an agent. Repeating a command with the same --out resumes it."""
    if "seeds" in options:
        return studies.trained_seeds(agent, env, **options)
    return _trained(tutelage.train(agent, env, **options))


def _add_resume_flags(parser: Parser, _: Sequence[str]) -> None:
    trust_help = "Import the code that the run names, even if you did not train it here."
    parser.add_argument("--trust", action="store_true", help=trust_help)
    parser.add_settings("settings that may change", *RUN_MODELS, only=CHANGEABLE, defaults=False)
    parser.unknown_hint = "Any other setting needs a new run, which --init-from RUN starts from this one's weights."


@subcommand("resume", RUN, add_flags=_add_resume_flags)
def resume(run: str | None, **options: Any) -> CommandResult:
    """Carries on from a run's last checkpoint. A larger --steps extends it."""
    return _trained(tutelage.resume(run or RunFolder.latest().name, **options))


def _trained(run: "tutelage.Run") -> CommandResult:
    data = studies.run_summary(run)
    restarts = f", with {run.restarts} restarts" if run.restarts else ""
    lines = [f"Trained {run.steps:,} steps in {run.seconds:.1f} s{restarts}."]
    latest = run.metrics[-1]
    if "eval/return" in latest:
        sampled = ", with sampled actions" if "eval_greedy/return" in latest else ""
        lines.append(f"Evaluation return: {latest['eval/return']:.5g} ± {latest['eval/return_std']:.3g}{sampled}")
    if "episode_length" in data:
        lines.append(f"Episode length:    {data['episode_length']:.5g} steps")
    if "llm/queries" in latest:
        data["costs"] = {name: count for name, count in latest.items() if name.startswith("llm/")}
        lines.append(f"LLM:               {_llm_costs(latest)}")
    lines.append(f"Learning curve:    {run}/curve.png")
    lines.append(f"To film it:        tutelage watch {shlex.quote(str(run))}")
    lines += [f"\n{diagnosis}" for diagnosis in run.diagnoses]
    return CommandResult(data, "\n".join(lines))


@subcommand("eval", POLICY, settings=EvalSettings, usage="tutelage eval [RUN] [options]")
def evaluate(run: str | None, **options: Any) -> CommandResult:
    """Plays fresh episodes and reports the return. The environment is as in the run unless changed."""
    result = tutelage.evaluate(run or RunFolder.latest().name, **options)
    lowest, highest = min(result.returns), max(result.returns)
    rows = {
        "episodes": f"{result.episodes}" + ("" if result.step is None else f", by the policy of step {result.step:,}"),
        "return": f"{result.return_mean:.5g} ± {result.return_std:.3g}  ({lowest:.5g} to {highest:.5g})",
        "length": f"{result.length_mean:.5g}" + (f" steps, {result.seconds_mean:.4g} s" if result.seconds_mean else ""),
    }
    rows |= {f"return of {player}": f"{mean:.5g}" for player, mean in (result.player_means or {}).items()}
    if result.success_rate is not None:
        rows["success"] = f"{result.success_rate:.1%}"
    rows |= {f"  {task}": f"{rate:.1%}" for task, rate in (result.task_success or {}).items()}
    for key, last in result.info.items():
        rows[f"info {key}"] = f"{last:.5g} at the end, {result.info_sum[key]:.5g} summed"
    if result.costs:
        rows["LLM"] = _llm_costs(result.costs)
    if differ := result.rewards_differ:
        rows["rewards"] = f"differ from the recorded ones in {len(differ)} episodes, first with seed {differ[0]}"
    elif differ is not None:
        rows["rewards"] = "all as recorded"
    return CommandResult(result.as_json(), table(rows), 1 if differ else 0)


@subcommand("watch", POLICY, settings=WatchSettings, usage="tutelage watch [RUN] [options]")
def watch(run: str | None, **options: Any) -> CommandResult:
    """Films a policy, or plots its episode if the environment cannot render."""
    path = tutelage.watch(run or RunFolder.latest().name, **options)
    return CommandResult({"file": path and str(path)}, f"Wrote {path}" if path else "")


@subcommand("chart", TRAINED, settings=ChartSettings, only=CHART_FLAGS)
def chart(run: str | None, **options: Any) -> CommandResult:
    """Draws a policy's value and action over a small state space, or two instructions."""
    path = tutelage.chart(run or RunFolder.latest().name, **options)
    return CommandResult({"file": str(path)}, f"Wrote {path}")


@subcommand("imagine", TRAINED, settings=ImagineSettings, usage="tutelage imagine [RUN] [options]")
def imagine(run: str | None, **options: Any) -> CommandResult:
    """Shows a world model a few real steps, and has it predict the rest from the actions."""
    result = tutelage.imagine(run or RunFolder.latest().name, **options)
    files = {"sheet": str(result.sheet)}
    if result.video:
        files["video"] = str(result.video)
    rows = {}
    for ahead, (error, baseline) in enumerate(zip(result.errors, result.baseline, strict=True), start=1):
        if ahead in (1, 5, 15, len(result.errors)):
            rows[f"{ahead} ahead"] = f"error {error:.3g}; repeating the last observation seen, {baseline:.3g}"
    return CommandResult(files | {"errors": result.errors, "baseline": result.baseline}, table(rows | files))


@subcommand("check", ENV, settings=EnvSettings, only=CHECK_FLAGS)
def check(env: str, **options: Any) -> CommandResult:
    """Plays an environment at random, says what is wrong with it, and which agents fit it."""
    found = tutelage.check(env, **options)
    play = "no episode ended"
    if found.random_return is not None:
        play = f"return {found.random_return:.4g} in episodes of {found.random_length:.4g} steps"
    rows = {}
    if found.roles != {SOLO: [SOLO]}:
        roles = "; ".join(f"{role}: {', '.join(players)}" for role, players in found.roles.items())
        rows["roles"] = f"{roles} (taking turns)" if found.turn_based else roles
    caveat = ", stepped alone; training compiles it" if found.compiled else ""
    rows |= {
        "observation": found.observation,
        "action": found.action + (f", masked by its {found.mask}" if found.mask else ""),
        "time limit": f"{found.time_limit or 'none declared'}",
        "renders": "yes" if found.renders else "no; watch will plot it",
        "speed": f"{found.steps_per_second:,.0f} steps/s for one copy{caveat}",
        "random play": play,
        "agents": ", ".join(name for name, objection in found.agents.items() if objection is None),
    }
    remarks = [f"Problem: {problem}" for problem in found.problems] + [f"Note: {note}" for note in found.notes]
    rows |= {f"not {name}": objection for name, objection in found.agents.items() if objection}
    text = f"{table(rows)}\n\n" + "\n".join(remarks or ["Nothing is wrong."])
    return CommandResult(dataclasses.asdict(found), text, 2 if found.problems else 0)


@subcommand("list")
def list_all() -> CommandResult:
    """Lists the agents and built-in worlds."""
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


_ALL = (train, resume, evaluate, watch, chart, imagine, check, *studies.COMMANDS, *video.COMMANDS, list_all)
COMMANDS = {command.name: command for command in _ALL}
