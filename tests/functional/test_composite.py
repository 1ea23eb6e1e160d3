"""The composite measures against published MATLAB values and a frame-by-frame statement of their definition."""

import csv
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import linalg, signal
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import samples, scoring
from torch_kudio.convention import as_batch
from torch_kudio.functional import composite as composite_measures
from torch_kudio.functional import loizou
from torch_kudio.primitives.conversion import convert

RATE = 16_000


def by_definition(e, r, rate):
    """SSNR, LLR and WSS, one frame and one band at a time."""
    size, order, fft = {8000: (240, 10, 512), 16000: (480, 16, 1024)}[rate]
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(1, size + 1) / (size + 1))
    centres, widths = np.array(loizou._CENTRES)[:, None], np.array(loizou._WIDTHS)[:, None]
    distance = (np.arange(fft // 2) - np.floor(centres / rate * fft)) / (widths / rate * fft)
    filters = 70 / widths * np.exp(-11 * distance**2)
    filters *= filters > np.exp(-30 / 4.606)

    def predictor(x):
        lags = np.correlate(x, x, "full")[size - 1 : size + order]
        return np.r_[1, -linalg.solve_toeplitz(lags[:-1], lags[1:])], linalg.toeplitz(lags)

    def slopes_and_weights(x):
        level = 10 * np.log10(np.maximum(filters @ np.abs(np.fft.fft(x, fft)[: fft // 2]) ** 2, 1e-10))
        s = np.diff(level)
        peak = [
            level[next((n for n in range(i, 24) if s[n] <= 0), 24) - 1]
            if s[i] > 0
            else level[next((n for n in range(i, -1, -1) if s[n] > 0), -1) + 1]
            for i in range(24)
        ]
        return s, 20 / (20 + level.max() - level[:24]) / (1 - level[:24] + peak)

    rows = []
    for start in np.arange((len(r) - size) // (size // 4)) * (size // 4):
        x, y = window * e[start : start + size], window * r[start : start + size]
        (a, _), (b, matrix) = predictor(x), predictor(y)
        (s, v), (t, w) = slopes_and_weights(x), slopes_and_weights(y)
        snr = np.clip(10 * np.log10(y @ y / ((x - y) @ (x - y) + 2**-52) + 2**-52), -10, 35)
        rows.append((snr, np.log(a @ matrix @ a / (b @ matrix @ b)), np.average((s - t) ** 2, weights=v + w)))
    snr, llr, wss = np.transpose(rows)
    kept = int(0.95 * len(rows) + 0.5)
    return snr.mean(), np.sort(llr)[:kept].mean(), np.sort(wss)[:kept].mean()


def frame_measures(e, r, rate=RATE, lengths=None):
    parts = composite_measures.distances(as_batch(e, r, lengths), rate)
    return torch.stack([parts.ssnr.value, parts.llr.value, parts.wss.value], -1)


@pytest.fixture
def pair():
    """The reference has a noise floor too, as a recording has."""
    noisy, _ = samples.noisy_pair(clips=3, seconds=1.5, snr_db=25)
    return noisy.double(), samples.noisy_pair(clips=3, seconds=1.5, snr_db=40)[0].double()


@pytest.fixture
def pesq():
    return pytest.importorskip("pesq").pesq


def test_voicebank_matches_the_published_matlab_values(recordings, pesq):
    soundfile = pytest.importorskip("soundfile")
    folder = recordings / "voicebank"
    rows = list(csv.DictReader((folder / "published_noisy.csv").read_text().splitlines()))
    noisy, clean = (
        [torch.from_numpy(soundfile.read(folder / kind / f"{row['id']}.flac", dtype="float32")[0]) for row in rows]
        for kind in ("noisy", "clean")
    )
    e, r = (pad_sequence(clips, batch_first=True) for clips in (noisy, clean))
    scores = tk.score(e, r, RATE, "pesq,csig,cbak,covl,ssnr", lengths=[len(clip) for clip in clean])
    for name, value in scores.items():
        published = torch.tensor([float(row["pesq_wb" if name == "pesq" else name]) for row in rows])
        assert_close(value, published if name == "ssnr" else published.clamp(1, 5), rtol=0, atol=0.002)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_frame_measures_follow_their_definition(pair, rate, device):
    e, r = (signal.resample_poly(x[0].numpy(), rate, RATE) for x in pair)
    measured = frame_measures(torch.from_numpy(e).to(device), torch.from_numpy(r).to(device), rate)[0]
    assert measured.device.type == device.type
    assert measured.tolist() == pytest.approx(by_definition(e, r, rate), abs=1e-5)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_ratings_use_raw_pesq_at_8_khz_and_wideband_at_16(pair, rate, pesq):
    e, r = (signal.resample_poly(x[0].numpy(), rate, RATE) for x in pair)
    snr, llr, wss = by_definition(e, r, rate)
    p = (
        pesq(rate, r, e, "wb")
        if rate == RATE
        else (4.6607 - math.log(4 / (pesq(rate, r, e, "nb") - 0.999) - 1)) / 1.4945
    )
    expected = [
        3.093 - 1.029 * llr + 0.603 * p - 0.009 * wss,
        1.634 + 0.478 * p - 0.007 * wss + 0.063 * snr,
        1.594 + 0.805 * p - 0.512 * llr - 0.007 * wss,
    ]
    assert [value.item() for value in tk.composite(e, r, rate)] == pytest.approx(
        [*np.clip(expected, 1, 5), snr], abs=1e-5
    )


@pytest.mark.parametrize("rate", [16000, 22050])
def test_a_padded_batch_equals_its_items_in_blocks_of_any_size(pair, rate, pesq, monkeypatch):
    if rate != RATE:
        pytest.importorskip("torchaudio")
    e, r = pair
    lengths = [24000, 17001, 20000]
    alone = torch.tensor([tk.composite(e[i, :n], r[i, :n], rate) for i, n in enumerate(lengths)], dtype=torch.float64)
    for i, n in enumerate(lengths):
        e[i, n:], r[i, n:] = math.nan, math.inf
    monkeypatch.setattr(loizou, "_CPU_BLOCK", 150)
    batch = tk.composite(e[:, None], r[:, None], rate, lengths=lengths)
    assert_close(torch.cat(batch, 1), alone, rtol=0, atol=1e-9)


def test_other_rates_are_converted(pair, pesq):
    resample = pytest.importorskip("torchaudio.functional").resample
    e, r = (resample(x[0], RATE, 48000) for x in pair)
    assert_close(tk.composite(e, r, 48000), tk.composite(*(convert(x, Fraction(1, 3)) for x in (e, r)), RATE))


def test_the_rule_for_bad_items(pair, pesq):
    e, r = (x[:1].repeat(8, 1) for x in pair)
    r[1], e[2], e[3, -1], r[4, 0] = 0, 0, math.nan, math.inf
    lengths = [24000] * 5 + [0, 599, 3000]  # The last has frames, but is too short for PESQ.
    columns, _ = scoring.collect(scoring.start(e, r, RATE, scoring.select("csig,cbak,covl,ssnr"), lengths=lengths))
    scores = {name: column.scores for name, column in columns.items()}
    for name, alone in tk.composite(e[0], r[0], RATE)._asdict().items():
        assert scores[name].skipped.tolist() == [False, True, False, False, False, True, True, name != "ssnr"]
        assert scores[name].failed.tolist() == [False, False, False, True, True, False, False, False]
        assert_close(scores[name].value[0], alone)
        assert name == "ssnr" or scores[name].value[2] == 1
    assert tk.composite(e[:0], r[:0], RATE).csig.shape == (0,)
    assert all(value.isnan() for value in tk.composite(e[0, :0], r[0, :0], RATE))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_change_nothing(pair, dtype, device):
    e, r = (x.to(device, dtype) for x in pair)
    with torch.autocast(device.type, dtype):
        measured = frame_measures(e, r)
    assert_close(measured.cpu(), frame_measures(e.cpu().double(), r.cpu().double()).float())


def test_digital_silence_and_pure_tones_give_numbers(pair):
    e, r = pair
    holed = e.clone()
    holed[:, 8000:16000] = 0
    assert (frame_measures(holed, r)[:, 1:] > frame_measures(e, r)[:, 1:]).all()
    assert frame_measures(e, holed).isfinite().all()
    assert (frame_measures(holed, holed)[:, 1:] == 0).all()
    tones = torch.stack([torch.sin(0.2 * torch.arange(24000.0).double()), torch.ones(24000)])
    assert frame_measures(tones, r[:2]).isfinite().all()
    assert frame_measures(e[:2], tones).isfinite().all()
    assert frame_measures(tones, tones).tolist() == [[35, 0, 0]] * 2
