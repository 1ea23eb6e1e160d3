"""`Score` with several metrics, and the inputs on which an accumulator must not guess."""

from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.callbacks import pool
from torch_kudio.metrics import SISDR, SNR, Score

RATE = 16_000
pytestmark = pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")


@pytest.fixture
def pair():
    return tk.samples.noisy_pair(clips=4, seconds=1)


def state_of(accumulator, *signals):
    accumulator.persistent(True)
    accumulator.update(*signals)
    return accumulator.state_dict()


def test_several_metrics_run_pesq_once(pair):
    pytest.importorskip("pesq")
    names = ["si_sdr", "pesq", "csig", "cbak", "covl"]
    expected = tk.score(*pair, RATE, names, workers=0)
    accumulator = Score(names, RATE, workers=0)
    with mock.patch.object(pool, "submit", wraps=pool.submit) as submit:
        accumulator.update(pair[0][:1], pair[1][:1])
        accumulator.update(pair[0][1:], pair[1][1:])
    assert submit.call_count == 2
    assert_close(accumulator.compute(), {name: value.mean() for name, value in expected.items()})
    assert_close(accumulator.values("csig"), expected["csig"])


def test_a_list_always_gives_a_dict_with_gradients(pair):
    e, r = pair
    assert list(Score(["snr"])(e, r)) == ["snr"]
    accumulator = Score("snr,sdi", improvement=True)
    step = accumulator(e.requires_grad_(), r, mixture=2 * e.detach() - r)
    assert step["snr_i"].requires_grad and accumulator.higher_is_better is None
    assert_close(accumulator.compute(), {"snr_i": torch.tensor(6.0206), "sdi_i": torch.tensor(-0.3)})


def test_a_warning_names_the_columns(pair):
    accumulator = Score("snr,stoi", RATE)
    accumulator.update(*pair, lengths=[16000, 16000, 16000, 1000])
    with pytest.warns(tk.KudioWarning, match="in stoi, 1 of 4 items skipped"):
        accumulator.compute()


@pytest.mark.parametrize(
    ("stored", "other"),
    [
        ("snr", "snr(zero_mean=True)"),
        ("snr", "snr(resample_to=16000)"),
        ("snr,si_sdr", "snr,si_sdr(zero_mean=False)"),
        ("snr,si_sdr", "snr"),
    ],
)
def test_a_state_made_with_other_options_is_refused(stored, other, pair):
    for first, second in ((stored, other), (other, stored)):
        with pytest.raises(tk.InputError, match="holds scores made with"):
            Score(second, RATE).load_state_dict(state_of(Score(first, RATE), *pair))


def test_a_state_made_with_another_tensor_is_refused(pair):
    def scaled(weight):
        return Score(tk.measure(lambda wav, weight: weight * wav.std(-1), weight=torch.tensor(weight)))

    scaled(1.0).load_state_dict(state_of(scaled(1.0), *pair))
    with pytest.raises(tk.InputError, match="made with weight="):
        scaled(2.0).load_state_dict(state_of(scaled(1.0), *pair))


def test_an_option_at_its_default_is_as_if_it_were_not_set(pair):
    for first, second in (("snr", "snr(zero_mean=False)"), ("snr(zero_mean=False),sdi", "snr,sdi")):
        restored = Score(second)
        restored.load_state_dict(state_of(Score(first), *pair))
        assert_close(restored.values("snr"), tk.snr(*pair))


def test_mono_songs_are_not_labelled_as_stems():
    songs = torch.randn(4, 4, 2000, generator=torch.Generator().manual_seed(0))
    with pytest.raises(tk.InputError, match=r"batch, stems, channels, time.*unsqueeze\(-2\)"):
        Score("csdr", 1000, stems=list("abcd")).update(songs, songs)
    with pytest.warns(tk.KudioWarning, match="of one song"):
        Score("csdr", 1000).update(songs, songs)
    one_stereo_song = songs[:, :2]
    assert Score("usdr", stems=list("abcd"))(1.1 * one_stereo_song, one_stereo_song)["usdr/d"].round() == 20


@pytest.mark.parametrize("build", [SNR, lambda: Score("snr")], ids=["SNR", "Score"])
def test_all_accumulators_read_a_tuple_of_lengths_alike(build, pair):
    e, r = (x.reshape(2, 2, -1) for x in pair)
    lengths = torch.tensor([[16000, 9000], [12000, 10000]])
    with pytest.warns(tk.KudioWarning, match=r"read as \(estimate_lengths, reference_lengths\)"):
        assert_close(build()(e, r, tuple(lengths)), tk.snr(e, r, lengths=[12000, 9000]).mean())
    # With three sources, the entries can only be those of the clips.
    e, r, lengths = e[:, [0, 1, 0]], r[:, [0, 1, 0]], lengths[:, [0, 1, 0]]
    assert_close(build()(e, r, tuple(lengths)), tk.snr(e, r, lengths=lengths).mean())


def test_a_mixture_of_one_speaker_has_no_improvement(pair):
    e, r = (x.reshape(2, 2, -1).clone() for x in pair)
    r[1, 1] = 0
    mixture = r.sum(1)
    with pytest.warns(tk.KudioWarning, match=r"sdr_i is NaN for item \(1, 0\)"):
        scores = tk.score(e, r, RATE, "si_sdr,sdr,stoi", mixture=mixture[:, None])
    assert scores["si_sdr_i"].isnan().tolist() == scores["sdr_i"].isnan().tolist() == [[False, False], [True, True]]
    assert scores["stoi_i"][1, 0] < 0

    accumulator = SISDR(improvement=True)
    accumulator.update(e, r, mixture=mixture[:, None])
    with pytest.warns(tk.KudioWarning, match="2 of 4 items skipped.*a mixture that is perfect"):
        assert_close(accumulator.compute(), scores["si_sdr_i"][0].mean())

    systems = {"mixture": [mixture[0], mixture[1]], "mine": list(e[:, 0])}
    report = tk.evaluate(list(r[:, 0]), systems, baseline="mixture", sample_rate=RATE, metrics="si_sdr")
    assert report.summary.loc["mine", "si_sdr_diff"] == pytest.approx(scores["si_sdr_i"][0, 0].item(), abs=1e-4)
    assert any("nothing to improve" in note for note in report.notes)


def test_a_warning_at_mixed_rates_names_the_caller_s_item(pair):
    e, r = pair
    e[2] = e[2].flip(-1)

    def fails_on_the_same(estimate, reference):
        return 1 / int(estimate @ reference > 0.5 * reference @ reference)

    for metric in ("lsd", tk.callbacks.wrap(fails_on_the_same, workers=0)):
        with pytest.warns(tk.KudioWarning, match="for item 2"):
            tk.score(e, r, [16000, 16000, 8000, 16000], metric)
