"""The source keeps the shape that docs/architecture.md describes."""

import ast
import importlib.util
from collections import defaultdict
from pathlib import Path

import pytest

import torch_kudio

PACKAGE = Path(torch_kudio.__file__).parent

# From the bottom up. A module may import from its own part and from earlier layers, but not from a part beside it.
LAYERS = [
    ["errors", "measures", "scores", "kernels.internals", "samples"],
    ["formulas", "catalog", "model_files"],
    ["convention"],
    ["sources"],
    ["kernels", "custom", "models"],
    ["spectrograms"],
    ["primitives"],
    ["callbacks"],
    ["functional", "learned"],
    ["scoring", "losses"],
    ["metrics", "evaluation"],
    ["cli", "lightning", "compat"],
    ["__main__"],
]
# The same within `evaluation`.
EVALUATION_LAYERS = [
    ["rows", "text", "spreadsheet", "versions", "metric_options"],
    ["row_format", "filling", "scored_with"],
    ["corpus"],
    ["settings"],
    ["audio"],
    ["report"],
    ["run"],
]


def modules():
    """Each module's name within the package, with its syntax tree."""
    for path in sorted(PACKAGE.rglob("*.py")):
        yield ".".join(path.relative_to(PACKAGE).with_suffix("").parts), ast.parse(path.read_text(encoding="utf-8"))


def imports(name, tree):
    """What a module imports from the package, inside functions too, as dotted names within it."""
    parent = f"torch_kudio.{name}".rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
            targets = [f"{source}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            targets = [alias.name for alias in node.names]
        else:
            continue
        yield from (target.removeprefix("torch_kudio.") for target in targets if target.startswith("torch_kudio."))


def part_of(name, layers):
    """The height of a name's layer, and the part of it that the name lies in."""
    for height, parts in enumerate(layers):
        for part in parts:
            if name == part or name.startswith(f"{part}."):
                return height, part
    raise AssertionError(f"{name} is in no layer. Add it here and to docs/architecture.md.")


@pytest.mark.parametrize(("prefix", "layers"), [("", LAYERS), ("evaluation.", EVALUATION_LAYERS)], ids=["all", "files"])
def test_imports_go_one_way(prefix, layers):
    checked, upward = 0, []
    for name, tree in modules():
        if not name.startswith(prefix) or name == f"{prefix}__init__":  # Those two only hand out the public names.
            continue
        height, part = part_of(name.removeprefix(prefix), layers)
        for target in imports(name, tree):
            if target.startswith(prefix) and target != "__version__":
                target_height, target_part = part_of(target.removeprefix(prefix), layers)
                checked += 1
                if target_part != part and target_height >= height:
                    upward.append(f"{name} imports {target}")
    assert checked > 100 and upward == []


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for name, tree in modules():
        mirrors_another = name.startswith(("compat.", "kernels.cuda."))  # kudio's names, and the CPU backend's.
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not mirrors_another:
                homes[node.name.lstrip("_")].append(name)
    assert len(homes) > 100 and {name: found for name, found in homes.items() if len(found) > 1} == {}
