"""The code in the README and the guides runs, top to bottom, and prints what the guide says."""

import math
import re
import sys
import textwrap
import types
from pathlib import Path

import pytest
import torch

import torch_kudio as tk
from torch_kudio import catalog

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("guide", "needs"),
    [
        *((name, []) for name in ("../README.md", "metrics.md", "training.md", "music.md", "own-metrics.md")),
        ("spectral.md", []),
        ("visqol.md", []),
        ("reverberation.md", []),
        ("architecture.md", []),
        ("pesq.md", ["pesq"]),
        ("migration.md", ["pystoi", "mir_eval"]),
        ("no-reference.md", ["jiwer"]),
        ("lightning.md", ["lightning", "pesq"]),
    ],
)
def test_the_guide_runs(guide, needs, tmp_path, monkeypatch, capsys):
    for package in needs:
        pytest.importorskip(package)
    path = Path(__file__).parents[2] / "docs" / guide
    text, namespace = path.read_text(encoding="utf-8"), {"__name__": "guide"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("\n```python") > 0
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng(devices=[]):
        for block in blocks:
            lines_before = "\n" * text.count("\n", 0, block.start(1))  # So that a traceback points into the guide.
            exec(compile(lines_before + block[1], str(path), "exec"), namespace)
            printed = capsys.readouterr().out
            assert block[2] is None or printed == block[2]


def test_the_metrics_that_the_architecture_page_adds_work_by_name(monkeypatch):
    text = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    blocks = [textwrap.dedent(block) for block in re.findall(r"^   ```\w*\n(.*?)^   ```", text, re.DOTALL | re.M)]
    levels = types.ModuleType("torch_kudio.functional.levels")
    levels.__package__ = "torch_kudio.functional"
    monkeypatch.setitem(sys.modules, levels.__name__, levels)
    for formula in [block for block in blocks if "@metric" in block]:
        exec(formula, vars(levels))
    (entries,) = [block for block in blocks if block.startswith("_entry(")]
    for entry in eval(f"[{entries}]", vars(catalog)):
        monkeypatch.setitem(catalog.CATALOG, entry.name, entry)

    reference = torch.tensor([[1.0, -1.0, 9.0], [0.0, 0.0, 0.0]])
    estimate = torch.tensor([[3.0, 1.0, math.nan], [1.0, 1.0, 1.0]])
    scores = tk.score(estimate, reference, 16_000, ["gain", "gains"], lengths=[2, 3])
    assert {name: value[0].item() for name, value in scores.items()} == {
        "gain": 5,
        "gains_energy": 5,
        "gains_amplitude": 2,
    }
    assert all(value[1].isnan() for value in scores.values())
    assert levels.gains(estimate, reference, lengths=[2, 3]).amplitude[0] == 2
