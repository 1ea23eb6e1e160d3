"""The code in docs/migration.md runs, and its tables name the right counterparts."""

import re
from pathlib import Path

import pytest
import torch
from torchmetrics.functional import audio

import torch_kudio as tk

GUIDE = Path(__file__).parents[2] / "docs" / "migration.md"


@pytest.mark.filterwarnings("ignore:mir_eval.separation:FutureWarning")
def test_the_examples_run_in_order(monkeypatch):
    pytest.importorskip("pystoi")
    pytest.importorskip("mir_eval")
    monkeypatch.setattr(tk.compat, "MAX_LENGTH_MISMATCH", tk.compat.MAX_LENGTH_MISMATCH)  # Restored afterwards.
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    assert blocks
    with pytest.warns(UserWarning, match="deg has 8000"):
        exec(compile("\n".join(blocks), GUIDE.name, "exec"), {})


def test_every_name_of_the_drop_in_layer_is_covered():
    text = GUIDE.read_text()
    assert [name for name in tk.compat.__all__ if f"`{name}`" not in text] == []


@pytest.mark.parametrize(
    ("theirs", "options", "ours"),
    [
        ("signal_noise_ratio", {}, "snr"),
        ("scale_invariant_signal_noise_ratio", {}, "si_sdr"),
        ("source_aggregated_signal_distortion_ratio", {"scale_invariant": False}, "sa_sdr"),
        ("signal_distortion_ratio", {}, "sdr"),
    ],
)
def test_counterparts_in_torchmetrics(theirs, options, ours):
    noisy, clean = (signal.double() for signal in tk.samples.noisy_pair(clips=2, seconds=1))
    estimate = 0.7 * noisy + 0.01  # A gain and an offset tell the variants apart.
    expected = getattr(audio, theirs)(estimate, clean, **options)
    torch.testing.assert_close(getattr(tk, ours)(estimate, clean), expected, rtol=0, atol=1e-4)
