"""The manual agrees with the code."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli

from tutelage.cli.commands import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    split = (shlex.split(line, comments=True) for line in lines if re.match(r"(\./run |exec )?tutelage ", line))
    return [words[words.index("tutelage") + 1 :] for words in split]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for name, *words in commands(page):
        name = name if name in COMMANDS else f"{name} {words.pop(0)}"
        if not re.match(r"\w+\.py:", "".join(words[:1])) or name != "train":
            COMMANDS[name][0](words).parse(words)
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_generated_pages_are_up_to_date():
    for file, write in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert write() == (ROOT / "docs" / file).read_text("utf-8"), file


@pytest.mark.slow
def test_the_tutorial_beats_its_thermostat(capfd):
    page = ROOT / "docs/tutorial.md"
    factory, deployed = blocks(page, "python")
    Path("heater.py").write_text(factory)
    results = [cli(capfd, *words, "--json") for words in commands(page)]
    assert [result.status for result in results] == [0] * 6
    assert results[2].json["return_mean"] > results[3].json["return_mean"]
    assert 3 < float(subprocess.check_output([sys.executable, "-c", deployed])) <= 5
