"""The package keeps the shape that docs/architecture.md describes."""

import ast
from collections import Counter, defaultdict
from pathlib import Path

import tutelage

PACKAGE = Path(tutelage.__file__).parent
FILES = sorted(PACKAGE.glob("*/**/*.py"))
LAYERS = [
    *("util", "core", "nets", "media", "onnx", "worlds", "envs", "collect", "replay"),
    *("agents", "guides", "video_reward", "runs", "studies", "cli"),
]
PARTS_OF_AN_AGENT = {"Agent", "Policy", "Settings", "State"}


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kind)]


def test_imports_run_downwards():
    for path in FILES:
        modules = {node.module for node in nodes(path, ast.ImportFrom)} - {"tutelage.core.errors"}
        imported = {module.split(".")[1] for module in modules if module.startswith("tutelage.")}
        layer = path.relative_to(PACKAGE).parts[0]
        assert imported <= set(LAYERS[: LAYERS.index(layer) + 1]), path
        assert layer != "agents" or imported <= {"util", "core", "nets", "agents"}, path


def test_no_folder_but_core_is_crowded():
    sizes = Counter(path.parent for path in FILES)
    assert [folder.name for folder, size in sizes.items() if size > 16] == ["core"]


def test_no_class_name_means_two_things():
    homes = defaultdict(list)
    for path in FILES:
        for node in nodes(path, ast.ClassDef):
            homes[node.name].append(path.name)
    assert {name for name, files in homes.items() if len(files) > 1} == PARTS_OF_AN_AGENT
