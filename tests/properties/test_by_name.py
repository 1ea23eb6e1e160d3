"""The convention and the rule for bad items through `score`, for every entry of the catalog."""

import math

import pytest
import torch

import torch_kudio as tk
from torch_kudio import scoring
from torch_kudio.catalog import CATALOG
from torch_kudio.scoring.runnable import try_out

from ..support.networks import model_options

pytestmark = pytest.mark.filterwarnings("ignore:.*is not the published file")
RATE, LENGTHS = 16_000, [20_000, 16_000]


def loudness_in_words(clips, sample_rate):
    return [f"{len(clip)} samples at {clip.abs().max():.2f}" for clip in clips]


OPTIONS = {"wer": {"recognizer": loudness_in_words}, "cer": {"recognizer": loudness_in_words}}
OPTIONS |= {name: {"filter_length": 16} for name in ("sdr", "sir", "sar", "isr")}
BY_NAME = list(CATALOG)


@pytest.fixture(params=BY_NAME)
def entry(request):
    entry = tk.measure(request.param, **OPTIONS.get(request.param, {}), **model_options(request.param))
    try:
        try_out([entry], RATE)
    except tk.DependencyError as error:
        pytest.skip(str(error))
    return entry


def pair(entry):
    """Two clips, with the axes that the entry needs."""
    shape = (2, *(2,) * entry.axes)
    e, r = (0.5 * x.reshape(*shape, -1) for x in tk.samples.noisy_pair(clips=math.prod(shape), seconds=1.25, snr_db=15))
    return e, r + 1e-3 * e.flip(-1)


def scored(entry, e, r, lengths=None):
    columns, _ = scoring.collect(scoring.start(e, r, RATE, [entry], lengths=lengths, workers=0))
    return {name: column.scores for name, column in columns.items() if column.texts is None}


def test_padding_half_precision_and_autocast_change_nothing(entry):
    e, r = (x.bfloat16() for x in pair(entry))
    alone = scored(entry, *(x[1, ..., : LENGTHS[1]].float() for x in (e, r)))
    e[1, ..., LENGTHS[1] :], r[1, ..., LENGTHS[1] :] = math.nan, math.inf
    with torch.autocast("cpu", torch.bfloat16):
        batch = scored(entry, e, r, LENGTHS)
    assert list(batch) == [output.name for output in entry.outputs if output.summary != "text"]
    for name, scores in batch.items():
        assert not scores.failed.any()
        torch.testing.assert_close(scores.value[1], alone[name].value, atol=1e-4, rtol=1e-5, equal_nan=True)


def test_an_empty_item_is_skipped_and_a_non_finite_one_fails(entry):
    e, r = pair(entry)
    e[1, ..., 7] = math.nan
    for scores in scored(entry, e, r, [0, LENGTHS[0]]).values():
        assert scores.skipped[0].all() and scores.failed[1].all()


def test_a_muted_estimate_is_scored(entry):
    e, r = (x[:1] for x in pair(entry))
    r[..., :RATE] *= entry.name != "pes"
    (value, skipped), *_ = scored(entry, 0 * e, r).values()
    assert value.isfinite().all() and not skipped.any()
    assert entry.muted is None or value.flatten().tolist() == pytest.approx([entry.muted] * value.numel(), abs=1e-6)
