"""`eval_silent_frames` against values worked out from the paper's definition."""

import inspect
import math

import numpy as np
import pytest

from torch_kudio.compat import eval_silent_frames

# Frames of 2: the target is silent in 0, 2 and the partial 4; the prediction in 1, 2 only.
TARGET = np.array([0, 0, 1, 3, 0, 0, 1, -1, 0.0])
PREDICTION = np.array([0.1, 0, 0, 0, 0, 0, -2, 2, 10.0])


def test_signature():
    parameters = inspect.signature(eval_silent_frames).parameters.values()
    assert {parameter.kind for parameter in parameters} == {inspect.Parameter.POSITIONAL_OR_KEYWORD}
    assert [parameter.name for parameter in parameters] == [
        "true_source", "predicted_source", "window_size", "hop_size", "eval_incomplete_last_frame",
        "eps_for_silent_target",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), ([-20, -120], [10, -120], [0, 2], [1, 2])),
        ((False, False), ([-20, -120], [10], [0, 2], [1])),
        ((True, True), ([-20, -120, 20], [10, -120], [0, 2, 4], [1, 2])),
        ((True, False), ([-20, -120, 20], [10], [0, 2, 4], [1])),
    ],
)
def test_every_flag(flags, expected):
    pes, eps, *indices = eval_silent_frames(TARGET, PREDICTION, 2, 2, *flags)
    np.testing.assert_allclose(pes, np.array(expected[0], float), atol=1e-8)
    np.testing.assert_allclose(eps, np.array(expected[1], float), atol=1e-8)
    assert [(x.dtype, x.shape) for x in (pes, eps)] == [(np.float64, (len(values),)) for values in expected[:2]]
    assert tuple(indices) == expected[2:]
    assert {type(index) for frames in indices for index in frames} == {int}


def assert_follows_the_definition(target, prediction, window, hop, last, both_silent):
    starts = list(range(0, len(target) - window + 1, hop))
    covered = starts[-1] + window if starts else 0
    if last and max(covered, len(starts) * hop) < len(target):
        starts.append(len(starts) * hop)
    t, p = (np.array([np.square(x[s : s + window]).sum() for s in starts]) for x in (target, prediction))
    pes_frames, eps_frames = np.flatnonzero(t == 0), np.flatnonzero((p == 0) & ((t > 0) | both_silent))
    pes, eps, *indices = eval_silent_frames(target, prediction, window, hop, last, both_silent)
    assert indices == [pes_frames.tolist(), eps_frames.tolist()]
    np.testing.assert_allclose(pes, 10 * np.log10(p[pes_frames] + 1e-12), atol=1e-8)
    np.testing.assert_allclose(eps, 10 * np.log10(t[eps_frames] + 1e-12), atol=1e-8)
    return pes, eps


@pytest.mark.parametrize("both_silent", [True, False])
@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize(("window", "hop"), [(50, 50), (50, 25), (64, 7), (20, 45)])
def test_signals_with_pauses(window, hop, last, both_silent):
    target, prediction = np.random.default_rng(0).standard_normal((2, 1_013))
    target[100:400] = target[900:] = prediction[300:600] = prediction[940:] = 0
    pes, eps = assert_follows_the_definition(target, prediction, window, hop, last, both_silent)
    assert min(len(pes), len(eps)) > 2


def test_a_vocal_stem(recordings):
    soundfile = pytest.importorskip("soundfile")
    vocals, drums = (soundfile.read(recordings / f"music/{name}.flac")[0][:, 0] for name in ("vox_lead", "breakbeat"))
    prediction = vocals + 0.1 * drums
    prediction[480_000:600_000] = 0
    pes, eps = assert_follows_the_definition(vocals, prediction, 48_000, 24_000, True, False)
    assert len(pes) >= 11
    assert len(eps) > 0


@pytest.mark.parametrize(
    ("size", "window", "hop", "whole", "with_last"),
    [(18, 10, 4, 3, 3), (20, 10, 4, 3, 4), (20, 4, 10, 2, 2), (5, 10, 4, 0, 1), (0, 10, 4, 0, 0)],
)
def test_frame_count(size, window, hop, whole, with_last):
    for last, count in ((False, whole), (True, with_last)):
        assert eval_silent_frames(np.zeros(size), np.ones(size), window, hop, last)[2] == list(range(count))


def test_no_silence_gives_empty_results():
    pes, eps, *indices = eval_silent_frames(np.ones(8), np.ones(8), 4, 4)
    assert (pes.shape, eps.shape, pes.dtype, indices) == ((0,), (0,), np.float64, [[], []])


def test_integers_are_pcm_and_do_not_overflow():
    pes, *_ = eval_silent_frames(np.zeros(16, np.int16), np.full(16, 256, np.int16), 16, 16)
    assert pes == pytest.approx([10 * math.log10(16 * (256 / 32768) ** 2)])


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((np.zeros((8, 2)), np.zeros(8), 4, 4), "true_source has shape"),
        ((np.zeros(8), np.zeros((1, 8)), 4, 4), "predicted_source has shape"),
        ((np.zeros(8), np.zeros(7), 4, 4), "8 samples"),
        ((np.zeros(8), np.full(8, np.nan), 4, 4), "NaN"),
        ((np.zeros(8), np.zeros(8), 0, 4), "window_size"),
        ((np.zeros(8), np.zeros(8), 4, 0.5), "hop_size"),
    ],
)
def test_refusals(args, cause):
    with pytest.raises(ValueError, match=cause):
        eval_silent_frames(*args)


def test_silence_is_exactly_minus_120():
    pes, eps, _, _ = eval_silent_frames(np.zeros(8), np.zeros(8), 4, 4)
    assert pes.tolist() == eps.tolist() == [-120.0, -120.0]
