"""What the benchmarks share: a store that keeps each result as it lands, so that a rerun skips it."""

import argparse
import json
import os
import platform
import re
import sys
from pathlib import Path

HERE = Path(__file__).parent
RUNS = HERE / "runs"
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
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")
