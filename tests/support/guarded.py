"""Environments that take secrets and data files."""

from pathlib import Path
from typing import Literal
from urllib.parse import quote_plus

from probes import Wage

LAYOUTS = {"spiral": 1, "four_rooms": 2}


class Remote(Wage):
    """Pays the length of its token. While the file server-down exists, its errors quote all that it was given."""

    def __init__(self, token="", layout="spiral", terrain: Literal["flat", "hilly"] = "flat", **others):
        super().__init__(len(token) * LAYOUTS.get(layout, 1))
        if Path("server-down").exists():
            kind = ValueError if Path("server-down").read_text() == "refuses" else ConnectionError
            raise kind(f"no answer from /session?token={quote_plus(token)} to {token!r} with {others}")


class Priced(Wage):
    """Pays the number in a file, or the sum of those in a folder."""

    def __init__(self, data, **ignored):
        files = list(Path(data).iterdir()) if Path(data).is_dir() else [Path(data)]
        super().__init__(sum(float(file.read_text()) for file in files))
