"""What the benchmarks share: a store that keeps each result as it lands, so that a rerun skips it."""

import argparse
import itertools
import json
import os
import platform
import re
import sys
from pathlib import Path

HERE = Path(__file__).parent
RUNS = HERE / "runs"
FIGURES = HERE.parent / "docs" / "benchmarks.md"
_TABLES = itertools.count()
TUTELAGE = [sys.executable, "-m", "tutelage"]


class Results:
    """`--only PATTERN` runs just the cases whose name matches, and `--again` measures them anew."""

    def __init__(self, name, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--only", default="")
        parser.add_argument("--again", action="store_true")
        self.options = parser.parse_args()
        self.path = HERE / "results" / f"{name}.json"
        self.done = set() if self.options.again else set(self.stored())

    def stored(self):
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def measure(self, case, function, *arguments, **keywords):
        """The case's result, measured now unless it is stored. None if it is neither stored nor selected."""
        if re.search(self.options.only, case) and case not in self.done:
            result = function(*arguments, **keywords)
            content = self.stored() | {case: result, "machine": f"{platform.machine()}, {os.cpu_count()} cores"}
            lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(content.items()))
            self.path.parent.mkdir(exist_ok=True)
            partial = self.path.with_suffix(f".{os.getpid()}")
            partial.write_text(f"{{\n{lines}\n}}\n")
            partial.replace(self.path)
            self.done.add(case)
            print(f"{case}: {result}"[:200], flush=True)
        return self.stored().get(case)


def table(header, rows):
    """Prints it, and rewrites the script's next table in docs/benchmarks.md, which follows `<!-- SCRIPT -->`."""
    lines = [header, ["---"] * len(header), *([_cell(value) for value in row] for row in rows)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(f"\n{text}", end="")
    page = FIGURES.read_text(encoding="utf-8")
    places = list(re.finditer(rf"<!-- {Path(sys.argv[0]).stem} -->\n((?:\|.*\n)*)", page))
    if (number := next(_TABLES)) < len(places):
        start, end = places[number].span(1)
        FIGURES.write_text(page[:start] + text + page[end:], encoding="utf-8")


def _cell(value):
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)
