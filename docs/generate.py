"""Writes settings.md from the settings' definitions: python docs/generate.py"""

from pathlib import Path

from tutelage.agents import AGENTS, load_agent, settings_class
from tutelage.cli.flags import default_of, description_of
from tutelage.envs.settings import EnvSettings
from tutelage.guides import GUIDES
from tutelage.runs.config.run_settings import RunSettings
from tutelage.util.code import Code
from tutelage.util.spelling import flag

INTRODUCTION = """# Settings

`docs/generate.py` writes this page. Each flag of `tutelage train` is also a TOML key and a Python keyword, as
`learning_rate`. The kind of spaces or a built-in world may change a default, and a run's `config.toml` has the outcome.
`--out`, `--config`, `--trust` and [`--seeds`](studies.md#seeds) say how a run is started, and are not keys.
For the other commands, see `tutelage COMMAND --help`.
"""


def row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def section(title, *models, leaving=()):
    fields = [(name, model) for model in models for name in model.model_fields if name not in leaving]
    rows = (row(f"`{flag(name)}`", default_of(name, model), description_of(name, model)) for name, model in fields)
    return f"\n## {title}\n\n| Flag | Default | Means |\n|---|---|---|\n" + "".join(rows)


def agents_section():
    """A row for each meaning of each setting, with the agents that have each default."""
    defaults = {}
    for agent in AGENTS:
        model = settings_class(load_agent(Code(agent)))
        for name in model.model_fields:
            by_value = defaults.setdefault((name, description_of(name, model)), {})
            by_value.setdefault(default_of(name, model), []).append(agent)
    rows = []
    for (name, meaning), by_value in sorted(defaults.items()):
        cells = [
            value if len(agents) == len(AGENTS) else f"{value} ({', '.join(agents)})".strip()
            for value, agents in by_value.items()
        ]
        rows.append(row(f"`{flag(name)}`", "; ".join(cells), meaning))
    return "\n## Agents\n\n| Flag | Default, and who has it | Means |\n|---|---|---|\n" + "".join(rows)


def page():
    sections = [
        section("The run", RunSettings, leaving=EnvSettings.model_fields),
        section("The environment", EnvSettings),
        section("Guides", *(guide.settings for guide in GUIDES.values())),
        agents_section(),
    ]
    return INTRODUCTION + "".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
