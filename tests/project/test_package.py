"""The package as users get it: what an import loads, the installs, the demo and the benchmark's machinery."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torch_kudio as tk

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_heavy_packages_load_on_first_use():
    heavy = {"numba", "triton", "scipy", "torchmetrics", "joblib", "soundfile", "pandas", "rich", "torchaudio", "pesq"}
    loaded = "print(*{name.partition('.')[0] for name in sys.modules})"
    assert not {"torch", *heavy} & set(python("-c", f"import sys, torch_kudio; {loaded}").split())
    named = "import sys, torch_kudio as tk; tk.losses.SISDRLoss(), tk.stoi, tk.pit, tk.score, tk.pesq"
    assert not heavy & set(python("-c", f"{named}; {loaded}").split())


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for module in (tk, tk.losses, tk.metrics, tk.callbacks):
        for name in module.__all__:
            assert re.search(rf"`{name}[`(]", page), name
    for name in tk.__all__:
        if inspect.isfunction(function := getattr(tk, name)):
            listed = re.search(rf"`{name}\((.*?)\)`", page)[1]
            shown = set(re.findall(r"\w+", listed)) | {"estimate", "reference", "lengths"}
            assert set(inspect.signature(function).parameters) <= shown, name


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout(source, tmp_path):
    pytest.importorskip("build")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
        python("-m", "build", "--outdir", tmp_path, tmp_path / "clone")  # By way of the source distribution.
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", site, requirement)
    assert (site / "torch_kudio/py.typed").exists() and not (site / "tests").exists()
    clips, environment = site / "torch_kudio/samples", {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert python("-c", "import torch_kudio; print(torch_kudio.__file__)", **environment).startswith(str(site))
    assert "120.00" in python(
        site / "bin/torch-kudio", "score", clips, f"copy={clips}", "--metrics", "snr", **environment
    )


@pytest.mark.slow
def test_the_demo():
    pytest.importorskip("pesq")
    printed = python("-W", "error::UserWarning", "examples/demo.py")
    assert printed.startswith("$ torch-kudio score") and "strong vs noisy" in printed
    assert "lags by 128 samples" in printed and re.search(r"aligned (19|20)\.\d dB", printed)
    first, *_, last = map(float, re.findall(r"loss +(\S+)\n", printed))
    assert last < first - 3


@pytest.mark.slow
def test_a_benchmark_reports_time_memory_and_error(tmp_path):
    printed = python("-m", "benchmarks", "si_sdr_loss_small", "--seconds", "0", "--save", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    contenders = results["races"]["si_sdr_loss_small"]["contenders"]
    assert results["hardware"] in printed and "torchmetrics" in contenders
    assert contenders["torch_kudio"]["seconds"] > 0 and contenders["torch_kudio"]["error"] < 1e-5


def test_the_docs_show_the_stored_results():
    from benchmarks import publish

    for path in publish.PAGES:
        assert publish.filled(path) == path.read_text(encoding="utf-8"), "run python -m benchmarks.publish"
