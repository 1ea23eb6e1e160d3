"""The code in the README and the guides runs, top to bottom, and prints what the guide says."""

import re
from pathlib import Path

import pytest
import torch

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("guide", "needs"),
    [
        *((name, []) for name in ("../README.md", "metrics.md", "training.md", "music.md", "own-metrics.md")),
        ("spectral.md", []),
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
    assert len(blocks) == text.count("```python") > 0
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng(devices=[]):
        for block in blocks:
            lines_before = "\n" * text.count("\n", 0, block.start(1))  # So that a traceback points into the guide.
            exec(compile(lines_before + block[1], str(path), "exec"), namespace)
            printed = capsys.readouterr().out
            assert block[2] is None or printed == block[2]
