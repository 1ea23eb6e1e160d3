"""`score` gives what the single functions give, and shares their work."""

import math
import pkgutil
import sys
import time
import warnings
import weakref
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import samples, scoring
from torch_kudio.callbacks import pool
from torch_kudio.catalog import CATALOG
from torch_kudio.scoring.columns import with_improvements

RATE = 16_000
DEFAULT = ("snr", "si_sdr", "segsnr", "sdi", "pesq", "stoi", "estoi", "sdr")
NATIVE = [name for name, entry in CATALOG.items() if not (entry.axes or entry.extra or name == "visqol_audio")]


@pytest.fixture
def pair():
    return samples.noisy_pair(clips=2, seconds=2, snr_db=20)


@pytest.fixture
def pesq_jobs(monkeypatch):
    """Skips without the package, and collects the jobs that reach the pool."""
    pytest.importorskip("pesq")
    seen, submit = [], pool.submit
    monkeypatch.setattr(pool, "submit", lambda scorer, jobs, *rest: (seen.extend(jobs), submit(scorer, jobs, *rest)))
    return seen


def test_every_name_gives_its_function_s_value_from_one_pesq(pair, pesq_jobs):
    e, r = pair
    e[0, :RATE], r[1, :RATE] = 0, 0
    lengths = [32000, 30000]
    expected = tk.composite(e, r, RATE, lengths=lengths)._asdict()
    expected |= {
        name: getattr(tk, name)(e, r, lengths=lengths) for name in ("snr", "si_sdr", "sdi", "sdr", "l1", "mse")
    }
    expected |= {
        name: getattr(tk, name)(e, r, lengths=lengths) for name in ("mrstft", "stft_distance", "compressed_mse")
    }
    expected |= {
        name: getattr(tk, name)(e, r, RATE, lengths=lengths) for name in ("mel_distance", "lsd", "mcd", "llr", "wss")
    }
    expected |= {f"pesq_{mode}": tk.pesq(e, r, RATE, lengths=lengths, mode=mode) for mode in ("wb", "nb")}
    expected["si_snr"] = expected["si_sdr"]
    expected |= {name: getattr(tk, name)(e, r, RATE, lengths=lengths) for name in ("pesq", "stoi", "estoi")}
    expected |= {name: getattr(tk, name)(e, r, frame_length=RATE, lengths=lengths) for name in ("pes", "eps")}
    expected["segsnr"] = tk.segmental_snr(e, r, lengths=lengths)

    pesq_jobs.clear()
    names = [name for name in reversed(CATALOG) if name in expected]
    scores = tk.score(e, r, RATE, names, lengths=lengths)
    assert list(scores) == names
    assert len(pesq_jobs) == 4  # Of each band.
    assert_close(scores, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("metrics", "work"),
    [
        ("stoi,estoi", "torch_kudio.functional.intelligibility.speech_envelopes"),
        ("sir,sar", "torch_kudio.functional.bss._project_on_all"),
        ("llr,wss", "torch_kudio.functional.loizou.ssnr_llr_wss"),
        ("isr,sir,sar", "torch_kudio.primitives.images.fit"),
    ],
)
@pytest.mark.parametrize("align", [False, True])
def test_work_that_metrics_share_is_done_once_in_each_call(pair, monkeypatch, metrics, work, align):
    e, r = (x[None, :, None] for x in pair)
    watched = mock.Mock(wraps=pkgutil.resolve_name(work))
    monkeypatch.setattr(work, watched)
    for calls in (1, 2):
        tk.score(e, r, RATE, metrics, lengths=[30000], source_axis=-3, align=align)
        assert watched.call_count == calls


def test_score_calls_the_public_function_s_formula(pair, monkeypatch):
    formula = mock.create_autospec(tk.stoi.formula, side_effect=tk.stoi.formula)
    monkeypatch.setattr(tk.stoi, "formula", formula)
    monkeypatch.setattr(tk.stoi, "__wrapped__", formula)
    assert_close(tk.score(*pair, RATE, "stoi")["stoi"], tk.stoi(*pair, RATE))
    assert formula.call_count == 1


def test_nothing_is_shared_inside_a_user_s_function(pair):
    def gain_from_muting(estimate, reference):
        before = tk.stoi(estimate, reference, RATE)
        return tk.stoi(estimate.zero_(), reference, RATE) - before

    scores = tk.score(*pair, RATE, [gain_from_muting, "stoi"])
    assert_close(scores["gain_from_muting"], -scores["stoi"])


def test_a_started_job_holds_no_audio(pair, pesq_jobs):
    e, r = (x.clone() for x in pair)
    jobs = scoring.start(e, r, RATE, scoring.select("stoi,pesq,csig"), workers=0)
    audio = [weakref.ref(e), weakref.ref(r)]
    del e, r
    assert [signal() for signal in audio] == [None, None]
    assert list(jobs[0].result()) == ["stoi", "pesq", "csig"]


def test_a_padded_batch_equals_its_items(pair, device):
    e, r = (x.to(device) for x in pair)
    alone = tk.score(e[1, :20000], r[1, :20000], RATE, NATIVE)
    e[1, 20000:] = math.nan
    batch = tk.score(e[:, None], r[:, None], RATE, NATIVE, lengths=[32000, 20000])
    assert_close({name: value[1, 0] for name, value in batch.items()}, alone, equal_nan=True)
    assert {value.device.type for value in batch.values()} == {device.type}


def test_pesq_options_leave_the_composite_measures_alone(pair, pesq_jobs):
    scores = tk.score(*pair, RATE, "pesq,covl", pesq_scale="raw")
    assert_close(scores, {"pesq": tk.pesq(*pair, RATE, scale="raw"), "covl": tk.composite(*pair, RATE).covl})
    with pytest.raises(tk.InputError, match="mode"):
        tk.score(*pair, RATE, "snr", pesq_mode="wide")


def test_names(pesq_jobs):
    def names(metrics):
        return tuple(measure.name for measure in scoring.select(metrics))

    assert names(None) == DEFAULT
    assert names("stoi") == names([tk.stoi]) == ("stoi",)
    assert names(" SI-SDR, stoi,si_sdr,") == names(iter(["si_sdr", "stoi"])) == ("si_sdr", "stoi")
    for wrong in ("sisdr", "", [], [tk.losses.SNRLoss], 3):
        with pytest.raises(tk.InputError, match="snr, si_sdr"):
            scoring.select(wrong)


@pytest.mark.parametrize(("missing", "rate"), [("pesq", RATE), ("torchaudio", 48000)])
def test_what_is_not_installed_leaves_the_default_but_raises_when_asked_for(pair, monkeypatch, missing, rate):
    if missing != "pesq":
        pytest.importorskip("pesq")
    monkeypatch.setitem(sys.modules, missing, None)
    assert list(tk.score(*pair, rate)) == [name for name in DEFAULT if name != "pesq"]
    assert tk.score(*pair, RATE, "ssnr")["ssnr"].isfinite().all()
    for name in ("pesq", "csig"):
        with pytest.raises(tk.DependencyError, match=f"pip install .*{missing}"):
            tk.score(*pair, rate, ["snr", name])


def test_unequal_time_axes_warn_once_and_pesq_takes_both_whole(pair, pesq_jobs):
    e, r = pair[0][:, :25000], pair[1]
    expected = {"snr": tk.snr(e, r[:, :25000]), "stoi": tk.stoi(e, r[:, :25000], RATE), "pesq": tk.pesq(e, r, RATE)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(tk.score(e, r, RATE, list(expected), lengths=[32000, 32000]), expected)
        assert_close(tk.score(pair[0], r, RATE, list(expected), lengths=([25000] * 2, [32000] * 2)), expected)
        assert tk.score(e[:, :9000], r, RATE, "pesq")["pesq"].isfinite().all()
    assert sum(issubclass(warning.category, tk.KudioWarning) for warning in caught) == 1
    with pytest.raises(tk.InputError, match="more than half"):
        tk.score(e[:, :9000], r, RATE)


def test_improvements_over_a_mixture_shared_by_the_sources(pair, pesq_jobs):
    e, r = (x[None] for x in pair)
    mixture = r.sum(1, keepdim=True)
    names = ["si_sdr", "sdi", "pesq", "cbak"]
    scores = tk.score(e, r, RATE, names, mixture=mixture)
    own, baseline = tk.score(e, r, RATE, names), tk.score(mixture, r, RATE, names)
    assert list(scores) == names + [f"{name}_i" for name in names]
    assert_close(scores, own | {f"{name}_i": own[name] - baseline[name] for name in names})


def test_a_wrong_mixture_is_refused_before_any_work(pair, pesq_jobs):
    for mixture in (pair[0][0], pair[0].tolist()):
        with pytest.raises(tk.InputError, match="mixture"):
            tk.score(*pair, RATE, mixture=mixture)
    assert not pesq_jobs


def test_improvements_keep_skipped_and_failed_apart(pair):
    e, r = pair
    mixture = e.clone()
    r[0], mixture[1, 0] = 0, math.nan
    columns = with_improvements(*scoring.collect(scoring.start(e, r, RATE, scoring.select("snr"), mixture=mixture)))
    scores = {name: column.scores for name, column in columns.items()}
    assert scores["snr"].failed.tolist() == [False, False]
    assert (scores["snr_i"].skipped.tolist(), scores["snr_i"].failed.tolist()) == ([True, False], [False, True])


def test_align_shifts_each_signal_by_its_own_delay_and_keeps_unrelated_ones(pair):
    e, r = pair
    unrelated = 0.1 * torch.randn(32000, generator=torch.Generator().manual_seed(1))
    late = torch.stack([e[0].roll(300), unrelated])
    with pytest.warns(tk.KudioWarning, match="improvements of item 1 are NaN"):
        scores = tk.score(late, r, RATE, "snr", mixture=e.roll(-50, -1), align=True)
    assert_close(scores["snr"], torch.stack([tk.snr(e[0, :-300], r[0, :-300]), tk.snr(unrelated, r[1])]))
    assert_close(scores["snr"][0] - scores["snr_i"][0], tk.snr(e[0, 50:], r[0, 50:]))
    assert scores["snr_i"][1].isnan()


def test_align_does_not_hide_a_nan_in_what_it_cuts(pair):
    e, r = pair
    late = torch.nn.functional.pad(e, (300, 500))
    late[1, -1] = math.nan
    (job,) = scoring.start(late, r, RATE, scoring.select("snr"), align=True, lengths=([32800] * 2, [32000] * 2))
    scores = job.result()["snr"].scores
    assert_close(scores.value[0], tk.snr(e[0], r[0]))
    assert scores.failed.tolist() == [False, True]


@pytest.mark.parametrize("metric", ["usdr", "sa_sdr"])
def test_nor_in_one_channel_of_a_source(pair, metric):
    e, r = (x[None, None] for x in pair)  # One stereo source.
    late = torch.nn.functional.pad(e, (300, 0))
    late[0, 0, 1, 0] = math.nan
    scores = tk.score(late, r, RATE, metric, lengths=([32300], [32000]), align=True, source_axis=-3)
    assert scores[metric].flatten()[-1].isnan()


@pytest.mark.slow
def test_a_compiled_step_that_scores_is_not_compiled_again(pair):
    graphs = []
    torch.compiler.reset()

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def step(e, r):
        return tk.score(2 * e, r, RATE, "si_sdr,stoi")

    counts = []
    for _ in range(6):
        assert_close(step(*(x.clone() for x in pair))["stoi"], tk.stoi(*pair, RATE))
        counts.append(len(graphs))
    assert counts[2] == counts[-1]


def test_gradients_flow_through_the_differentiable_scores(pair):
    e, r = pair[0].requires_grad_(), pair[1]
    scores = tk.score(e, r, RATE, "si_sdr,ssnr")
    assert not scores["ssnr"].requires_grad
    assert_close(torch.autograd.grad(scores["si_sdr"].sum(), e), torch.autograd.grad(tk.si_sdr(e, r).sum(), e))


def test_start_does_not_wait_for_the_pool_and_lets_go_of_its_input(pair, pesq_jobs):
    e, r = pair
    expected = tk.score(e, r, RATE, "snr,pesq,csig")
    blocker = pool.Task(e[0].numpy(), r[0].numpy())
    pool.submit(lambda e, r: time.sleep(1000), [blocker], 1, 1000)
    try:
        (job,) = scoring.start(e, r, RATE, scoring.select("snr,pesq,csig"), workers=1)
        assert not job.done()
        e.zero_(), r.zero_()
    finally:
        blocker.cancelled = True
    assert_close({name: column.scores.value for name, column in job.result().items()}, expected)
    assert job.done()


@pytest.mark.parametrize("align", [False, True])
def test_many_short_items_are_not_taken_for_channels(align):
    r = torch.randn(16, 16, 16, generator=torch.Generator().manual_seed(0))
    assert_close(tk.score(0.9 * r, r, 16000, "snr", align=align)["snr"], torch.full((16, 16), 20.0))


def test_a_tuple_of_two_scalar_tensors_is_one_length_for_each_of_two_items():
    e, r = samples.noisy_pair(clips=2)
    got = tk.score(e, r, 16000, "snr", lengths=tuple(torch.tensor([20000, 40000])))
    assert_close(got["snr"], tk.snr(e, r, lengths=[20000, 40000]))
