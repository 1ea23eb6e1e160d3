"""ViSQOL against Google's conformance values, the Python port, and scipy's filters."""

import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.signal import resample_poly, sosfilt
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.functional.visqol import mappings, matching
from torch_kudio.functional.visqol.modes import Mode
from torch_kudio.functional.visqol.spectrograms import spectrograms
from torch_kudio.functional.visqol.waveforms import Waveforms, find_delays
from torch_kudio.primitives import conversion, gammatone, numerics

from ..properties.test_devices import Operations
from ..support.cases import assert_same, with_gradients
from ..support.networks import visqol_models

RATE = 16_000
KINDS = {"exponential": {}, "lattice": {"mapping": "lattice"}, "audio": {"mode": "audio"}}
pytestmark = pytest.mark.filterwarnings("ignore:The estimate of .* ends well before")


def options_of(kind):
    if kind == "lattice":
        pytest.importorskip("ai_edge_litert")
    return {} if kind == "exponential" else {**KINDS[kind], "model": visqol_models()}


def speech(clips=1, seconds=3):
    return [x.double() for x in tk.samples.noisy_pair(clips=clips, seconds=seconds, snr_db=20)]


@pytest.mark.parametrize(
    ("reference", "estimate", "kind", "expected"),
    [
        ("CA01_01", "transcoded_CA01_01", "exponential", 3.374506),
        ("CA01_01", "transcoded_CA01_01", "lattice", 3.312923),
        ("CA01_01", "CA01_01", "exponential", 4.015861 * 1.245063),
        ("CA01_01", "CA01_01", "lattice", 4.505550),
        ("guitar48_stereo", "CA01_01", "exponential", 1.269676),
        ("guitar48_stereo", "CA01_01", "lattice", 1.498207),
        ("guitar48_stereo", "guitar48_stereo_64kbps_aac", "audio", 4.349722),
        ("contrabassoon48_stereo", "contrabassoon48_stereo_24kbps_aac", "audio", 2.346868),
        ("guitar48_stereo", "guitar48_stereo_5_sec", "audio", 4.314509),
        ("guitar48_stereo_5_sec", "guitar48_stereo", "audio", 4.550791),
    ],
)
def test_googles_conformance_values(oracles, reference, estimate, kind, expected):
    soundfile = pytest.importorskip("soundfile")
    files = [oracles / "visqol" / f"{name}.flac" for name in (estimate, reference)]
    options = {**options_of(kind), "resample": False, "model": oracles / "visqol"}
    e, r = (soundfile.read(file, dtype="float32", always_2d=True)[0].mean(1) for file in files)
    assert tk.visqol(e, r, 48_000, **options).item() == pytest.approx(expected, abs=1e-4)

    measure = tk.measure(tk.visqol, **options)
    from_files = tk.evaluate({"clip": files[1]}, {"system": {"clip": files[0]}}, metrics=[measure])
    assert from_files.per_file["visqol"].item() == pytest.approx(expected, abs=1e-4)


def with_gap(x):
    return np.concatenate([x[: len(x) // 3], np.zeros(len(x) // 5), x[len(x) // 3 + len(x) // 5 :]])


DAMAGES = [
    lambda x: x,
    lambda x: np.concatenate([np.zeros(777), x]),
    lambda x: x[1234:],
    lambda x: np.concatenate([x[: len(x) // 3], x[len(x) // 2 :]]),  # Lost packets leave patches unmatched.
    with_gap,
    lambda x: resample_poly(x, 21, 20),
    lambda x: x[: len(x) * 6 // 10],
    lambda x: x[::-1].copy(),
]


def agrees_with_the_port(estimates, references, rate, kind):
    """With Google's envelope in place of its own, the port is an independent implementation."""
    pytest.importorskip("visqol")
    from benchmarks.oracles import visqol_as_googles

    options = options_of(kind)
    expected = [visqol_as_googles(e, r, rate, kind) for e, r in zip(estimates, references, strict=True)]
    measure = tk.measure(tk.visqol, resample=False, **options)
    assert tk.score(estimates, references, rate, [measure])["visqol"].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rate"), [("exponential", 16_000), ("lattice", 16_000), ("audio", 48_000), ("exponential", 22_050)]
)
def test_damaged_speech_in_one_batch_against_the_port(kind, rate, form):
    noisy, clean = (resample_poly(x.numpy(), rate, RATE, axis=-1) for x in speech(clips=len(DAMAGES)))
    estimates = [damage(clip) for damage, clip in zip(DAMAGES, noisy, strict=True)]
    agrees_with_the_port(estimates, list(clean), rate, kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exponential", "lattice"])
def test_real_speech_against_the_port(voicebank, kind):
    estimates = [DAMAGES[index % len(DAMAGES)](clip[0]) for index, clip in enumerate(voicebank)]
    agrees_with_the_port(estimates, [clip[2] for clip in voicebank], RATE, kind)


@pytest.mark.slow
def test_a_recording_longer_than_the_search_window_against_the_port():
    e, r = (x[0].numpy() for x in speech(seconds=60))
    r[20 * RATE : 24 * RATE] *= 1e-3  # The patches there have no voice, so the window jumps.
    e = np.concatenate([e[: 10 * RATE], e[11 * RATE : 40 * RATE], np.zeros(3 * RATE), e[40 * RATE :]])
    agrees_with_the_port([e], [r], RATE, "exponential")


@pytest.mark.parametrize("mode", [Mode("speech", 16_000), Mode("speech", 11_025), Mode("audio", 48_000)], ids=str)
def test_the_band_powers_are_those_of_slaneys_sections(mode, form):
    size, rate = mode.frame_length, mode.sample_rate
    signal = speech()[0][:, 8000 : 8000 + 2 * size]
    frames = signal[0].unfold(0, size, mode.hop).numpy() * np.hanning(size)
    expected = []
    for centre in mode.bank.centres():
        angle = 2 * math.pi * centre / rate
        radius = math.exp(-1.019 * 2 * math.pi * (centre / 9.26449 + 24.7) / rate)
        poles = [1, -2 * radius * math.cos(angle), radius**2]
        slopes = [sign * (math.sqrt(2) + one) for sign in (1, -1) for one in (1, -1)]
        sections = np.array([[1, -radius * (math.cos(angle) + c * math.sin(angle)), 0, *poles] for c in slopes])
        delays = np.exp(-1j * angle * np.arange(3))
        gain = abs(np.prod((sections[:, :3] @ delays) / (sections[:, 3:] @ delays)))
        expected.append(((sosfilt(sections, frames) / gain) ** 2).mean(-1))
    got = gammatone.frame_powers(signal, mode.bank, size, mode.hop)
    assert_close(got[0], torch.tensor(np.array(expected)), rtol=1e-8, atol=0)


@pytest.mark.parametrize("rate", [16_000, 24_000])
def test_a_padded_batch_equals_its_items_on_any_device(device, rate):
    if rate != RATE:
        pytest.importorskip("torchaudio")
    e, r = (x.float() for x in speech(clips=3))
    lengths = ([48_000, 30_001, 25_000], [40_000, 30_001, 47_000])
    alone = [tk.visqol(e[item, : lengths[0][item]], r[item, : lengths[1][item]], rate) for item in range(3)]
    for item in range(3):
        e[item, lengths[0][item] :], r[item, lengths[1][item] :] = math.nan, math.inf
    got = tk.visqol(e.to(device), r.to(device), rate, lengths=lengths)
    assert got.device.type == device.type
    assert_close(got.cpu(), torch.stack(alone))


def test_resampling_converts_to_the_rate_of_the_mode():
    pytest.importorskip("torchaudio")
    e, r = speech(seconds=2)
    converted = [conversion.convert(x, conversion.small_ratio(RATE, 48_000)) for x in (e, r)]
    options = options_of("audio")
    assert_close(tk.visqol(e, r, RATE, **options), tk.visqol(*converted, 48_000, resample=False, **options))
    assert (tk.visqol(e, r, RATE, **options) - tk.visqol(e, r, RATE, resample=False, **options)).abs() > 0.01


@pytest.mark.parametrize(
    ("kind", "rate", "least"), [("exponential", 16_000, 10_240), ("lattice", 16_000, 10_240), ("audio", 48_000, 46_080)]
)
def test_bad_items(kind, rate, least, form):
    e, r = (x.repeat(8, 1) for x in speech())
    r[1] = 0
    e[2] = 0
    e[3, 100] = math.nan
    estimate_lengths = [least, least, least, least, least - 1, 10, 0, least]
    reference_lengths = [least, least, least, least, least - 1, least, least, 0]
    lengths = (estimate_lengths, reference_lengths)
    value, skipped = tk.formulas.scores_of(tk.visqol, e, r, rate, lengths=lengths, **options_of(kind))
    assert skipped.tolist() == [False, True, False, False, True, False, False, True]
    assert value[0] > 1 and value[3].isnan()
    assert value[[2, 5, 6]].tolist() == [1, 1, 1]  # A system gains nothing by giving no sound, or next to none.
    assert tk.visqol(e[:0], r[:0], rate, **options_of(kind)).shape == (0,)
    assert tk.visqol(e[:, :0], r[:, :0], rate, **options_of(kind)).isnan().all()


def test_an_estimate_that_ends_early_gets_a_warning():
    e, r = speech(clips=2)
    with pytest.warns(tk.KudioWarning, match="The estimate of item 1 ends well before"):
        tk.visqol(e, r, RATE, lengths=([48_000, 20_000], [48_000, 48_000]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "music"}, '"speech" or "audio"'),
        ({"mapping": "svr"}, '"exponential" or "lattice"'),
        ({"mode": "audio", "mapping": "lattice", "resample": False}, "has one mapping"),
        ({"mode": "audio", "model": "no such folder", "resample": False}, "is no folder"),
        ({"mode": "audio", "model": ".", "resample": False}, "There is no file libsvm_nu_svr_model.txt"),
        ({"sample_rate": 16}, "Give it in Hz"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tk.InputError, match=message):
        tk.visqol(*speech(), **{"sample_rate": RATE, **options})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(tk.DependencyError, match=r"torch-kudio\[visqol\]"):
        tk.metrics.Score("visqol_lattice", RATE)


@pytest.mark.parametrize("kind", ["audio", "lattice"])
def test_another_model_file_is_told_apart_and_a_broken_one_is_refused(kind, tmp_path):
    options = {**options_of(kind), "model": tmp_path, "resample": False}
    name = mappings.REGRESSION.name if kind == "audio" else mappings.LATTICE.name
    file = Path(shutil.copy(Path(visqol_models(), name), tmp_path))
    expected = tk.visqol(*speech(), RATE, **options)
    content = file.read_bytes()

    file.write_bytes(content.replace(b"\n", b"\r\n") if kind == "audio" else content + b"\0")
    with pytest.warns(tk.KudioWarning, match="is not the published file"):
        result = tk.visqol.formula(*speech(), RATE, **options)
    assert "weights" in result.label_template
    assert_close(result.fields[""].value, expected)

    file.write_bytes(content[:5000])
    with pytest.warns(tk.KudioWarning), pytest.raises(tk.InputError, match="is not ViSQOL's"):
        tk.visqol(*speech(), RATE, **options)


def test_the_two_speech_mappings_share_their_work(monkeypatch):
    calls, match = [], matching.match
    monkeypatch.setattr(matching, "match", lambda *given: calls.append(1) or match(*given))
    tk.score(*speech(), RATE, ["visqol_speech", tk.measure("visqol_lattice", **options_of("lattice"))])
    assert len(calls) == 1


@pytest.mark.parametrize(
    "function",
    [lambda e, r: tk.visqol(e, r, RATE), lambda e, _: tk.srmr(e, RATE), tk.losses.ViSQOLLoss(RATE)],
    ids=["visqol", "srmr", "loss"],
)
def test_on_a_device_the_operations_do_not_grow_with_the_batch(function, monkeypatch):
    """The code for a GPU runs here on tensors that deny being on the CPU, and must also give the same scores."""
    e, r = (x.float() for x in speech(seconds=1.5))
    expected = function(e, r)
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "0")
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False), raising=False)
    counts = []
    for copies in (1, 2, 48):
        with Operations() as operations:
            scores = function(e.repeat(copies, 1), r.repeat(copies, 1))
        assert_close(scores.mean(), expected.mean())
        counts.append(len(operations.seen))
    assert counts[1] == counts[2]


def test_the_loss_is_the_ports_nsim_of_whole_spectrograms():
    pytest.importorskip("visqol")
    from visqol.nsim import measure_patch_similarity

    e, r = speech(seconds=1)
    pair = [Waveforms(x, torch.tensor([RATE])) for x in (e * r.norm() / e.norm(), r)]
    of_e, of_r = (image.levels[0].numpy() for image in spectrograms(*pair, Mode("speech", RATE)))
    expected = 1 - measure_patch_similarity(of_r, of_e).similarity
    assert tk.losses.ViSQOLLoss(RATE)(3 * e, r).item() == pytest.approx(expected, abs=1e-6)
    assert tk.losses.ViSQOLLoss(RATE)(r, r).item() == pytest.approx(0, abs=1e-12)


def test_autocast_leaves_the_loss_alone_on_a_device_without_float64(monkeypatch):
    e, r = (x.float() for x in speech(seconds=1))
    expected = with_gradients(tk.losses.ViSQOLLoss(RATE), e, r)
    monkeypatch.setattr(numerics, "WITHOUT_FLOAT64", ("cpu",))
    with torch.autocast("cpu", torch.float16):
        loss = tk.losses.ViSQOLLoss(RATE)(e.requires_grad_(), r)
    assert_same((loss.detach(), *torch.autograd.grad(loss, e)), expected[:2], 2e-5)


def test_of_equal_peaks_the_smallest_delay_wins(form):
    tone = torch.tensor([0.0, 1, 0, -1], dtype=torch.float64).repeat(1, 10_000)
    estimate = Waveforms(tone * (torch.arange(40_000) < 30_000), torch.tensor([30_000]))
    assert find_delays(estimate, Waveforms(tone, torch.tensor([40_000]))).item() == 0


def test_the_loss_converts_padded_clips_and_warns_of_short_crops():
    pytest.importorskip("torchaudio")
    e, r = speech(clips=2, seconds=1)
    loss = tk.losses.ViSQOLLoss(RATE, "audio", reduction="none")
    assert_close(loss(e, r, [RATE, 9001])[1], loss(e[1, :9001], r[1, :9001]))
    assert loss(e[:, :1280], r[:, :1280]).all()
    with pytest.warns(tk.KudioWarning, match="at least 1280 samples"):
        assert not loss(e[:, :1279], r[:, :1279]).any()


@pytest.mark.slow
def test_descending_the_loss_raises_the_score_of_real_speech_and_can_fool_it(voicebank):
    from examples.fool_visqol import descend

    noisy, _, clean = (torch.from_numpy(x[: 3 * RATE]).float() for x in voicebank[1])
    assert tk.visqol(descend(noisy, clean), clean, RATE) > tk.visqol(noisy, clean, RATE) + 0.1
    fooling = descend(0.1 * clean.std() * torch.randn(len(clean), generator=torch.Generator().manual_seed(0)), clean)
    assert tk.visqol(fooling, clean, RATE) > 3.5 and tk.si_sdr(fooling, clean) < -20
