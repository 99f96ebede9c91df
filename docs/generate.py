"""Writes settings.md from the settings' definitions, and toolkit.md from docstrings: python docs/generate.py"""

import ast
import itertools
from pathlib import Path

import tutelage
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


def settings_page():
    sections = [
        section("The run", RunSettings, leaving=EnvSettings.model_fields),
        section("The environment", EnvSettings),
        section("Guides", *(guide.settings for guide in GUIDES.values())),
        agents_section(),
    ]
    return INTRODUCTION + "".join(sections)


TOOLKIT = """# Toolkit

This is the reference for what [your own agent or guide](extending.md) can build on.
`docs/generate.py` writes it from the docstrings. Import a name from the module that it is listed under, as in
`from tutelage.core.returns import lambda_returns`.
"""
PACKAGE = Path(tutelage.__file__).parent


RECORDS = ("GuideContext", "Step", "Rollout", "Transitions")
"""The classes whose fields are all listed."""


def summary(node):
    """The first paragraph of a docstring, on one line."""
    return " ".join((ast.get_docstring(node) or "").partition("\n\n")[0].split())


def signature(function):
    arguments = [argument.arg for argument in function.args.args if argument.arg not in ("self", "cls")]
    return f"({', '.join(arguments)})"


def entries(parent, prefix=""):
    """The name and the summary of each public class, function, method and documented field."""
    for node, following in itertools.pairwise([*parent.body, None]):
        if prefix and isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            is_documented = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            text = " ".join(following.value.value.split()) if is_documented else f"`{ast.unparse(node.annotation)}`"
            if is_documented or parent.name in RECORDS:
                yield prefix + node.target.id, text
        if not isinstance(node, ast.ClassDef | ast.FunctionDef) or (node.name[0] == "_" and node.name != "__call__"):
            continue
        if isinstance(node, ast.FunctionDef):
            is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
            yield prefix + node.name + ("" if is_property else signature(node)), summary(node) or "How it is called."
        else:
            constructors = [each for each in node.body if getattr(each, "name", "") == "__init__"]
            yield node.name + "".join(map(signature, constructors)), summary(node)
            yield from entries(node, f"{node.name}.")


def module_section(path):
    module = ast.parse(path.read_text(encoding="utf-8"))
    name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    rows = "".join(row(f"`{entry}`", text) for entry, text in entries(module))
    return f"\n### `{name}`\n\n{summary(module)}\n\n| Name | Is |\n|---|---|\n{rows}"


def toolkit_page():
    parts = {"Guides": "guides/guide.py", "Core": "core/[a-z]*.py", "Networks": "nets/[a-z]*.py"}
    page = TOOLKIT
    for title, pattern in parts.items():
        page += f"\n## {title}\n" + "".join(map(module_section, sorted(PACKAGE.glob(pattern))))
    return page


PAGES = {"settings.md": settings_page, "toolkit.md": toolkit_page}

if __name__ == "__main__":
    for file, write in PAGES.items():
        Path(__file__).with_name(file).write_text(write(), encoding="utf-8")
