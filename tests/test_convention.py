"""What the calling convention accepts, and the errors and warnings that it gives for the rest."""

import functools
import inspect
import re
import warnings

import numpy as np
import pytest
import torch

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.convention import moved

FUNCTIONS = {
    "si_sdr": tk.si_sdr,
    "sa_sdr": tk.sa_sdr,
    "segmental_snr": tk.segmental_snr,
    "pes": functools.partial(tk.pes, frame_length=100, silence_db=20),
    "stoi": functools.partial(tk.stoi, sample_rate=1000),
    "sdr": functools.partial(tk.sdr, filter_length=4),
    "bss_eval": functools.partial(tk.bss_eval, filter_length=4),
    "framewise": functools.partial(tk.framewise, tk.snr, frame_length=100),
    "pit": functools.partial(tk.pit, tk.si_sdr),
    "loss": losses.SNRLoss(),
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def pair(*shape):
    r, noise = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    return 0.1 * r + 0.03 * noise, 0.1 * r


def test_errors_and_warnings_belong_to_one_family():
    assert issubclass(tk.InputError, tk.KudioError) and issubclass(tk.InputError, ValueError)
    assert issubclass(tk.DependencyError, tk.KudioError) and issubclass(tk.DependencyError, ImportError)
    assert issubclass(tk.KernelWarning, tk.KudioWarning) and issubclass(tk.KudioWarning, UserWarning)


@pytest.mark.parametrize(
    "name",
    [
        "snr",
        "si_sdr",
        "sdi",
        "sa_sdr",
        "segmental_snr",
        "pes",
        "eps",
        "silent_frames",
        "stoi",
        "estoi",
        "sdr",
        "bss_eval",
        "find_delay",
        "align",
    ],
)
def test_the_estimate_comes_first_and_options_are_keyword_only(name):
    parameters = inspect.signature(getattr(tk, name)).parameters
    positional = [p for p in parameters.values() if p.kind is not p.KEYWORD_ONLY]
    assert [p.name for p in positional] in (["estimate", "reference"], ["estimate", "reference", "sample_rate"])
    assert all(p.default is p.empty for p in positional) and "lengths" in parameters


@every_function
@pytest.mark.parametrize(
    ("e_shape", "r_shape", "advice"),
    [
        ((4, 1, 1000), (4, 1000), "same number of axes"),
        ((1000, 1), (1000,), "same number of axes"),
        ((), (), "time last"),
        ((1000, 1), (1000, 1), "Transpose"),
        ((3, 1000, 2), (3, 1000, 2), "Transpose"),
        ((1, 1000), (1000, 1), "Transpose"),
        ((3, 2, 1000), (4, 2, 1000), "leading axis"),
        ((2, 1000), (2, 2001), "more than half"),
        ((2, 1000), (2, 1), "more than half"),
    ],
    ids=str,
)
def test_a_shape_error_shows_both_shapes_and_what_to_do(function, e_shape, r_shape, advice):
    with pytest.raises(tk.InputError, match=f"{re.escape(str(e_shape))}.*{re.escape(str(r_shape))}.*{advice}"):
        function(torch.ones(e_shape), torch.ones(r_shape))


@every_function
@pytest.mark.parametrize("longer", [0, 1])
def test_unequal_time_axes_are_cut_with_one_warning_at_the_callers_line(function, longer):
    signals = list(pair(2, 2000))
    signals[1 - longer] = signals[1 - longer][:, :1000]
    with pytest.warns(tk.KudioWarning, match="first 1000 samples") as caught:
        got = function(*signals)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    torch.testing.assert_close(got, function(*(x[:, :1000] for x in signals)))


def test_lengths_may_reach_into_the_part_that_is_cut(form):
    e, r = pair(2, 1000)
    with pytest.warns(tk.KudioWarning):
        got = tk.si_sdr(e[:, :900], r, lengths=[1000, 500])
    torch.testing.assert_close(got, tk.si_sdr(e, r, lengths=[900, 500]))


def test_the_delay_search_takes_both_signals_whole_without_a_warning():
    _, r = pair(5000)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tk.KudioWarning)
        assert tk.find_delay(r[4000:4500], r, 16000).delay == -4000


@pytest.mark.parametrize(
    "lengths",
    [
        [1000, 120],
        (1000, 120),
        [[1000], [120]],
        [[1000] * 3, [120] * 3],
        [torch.tensor(1000), torch.tensor(120)],
        [np.int32(1000), np.int32(120)],
        np.array([120, 1000])[::-1],
        np.array([1000, 120], np.uint16),
        np.array([1000, 120], np.uint64),
        torch.tensor([1000, 120], dtype=torch.int16),
        torch.tensor([[1000, 0], [120, 0]])[:, 0],
    ],
    ids=lambda lengths: type(lengths).__name__,
)
def test_lengths_in_any_integer_form_cover_the_first_axes(device, lengths):
    e, r = (x.to(device) for x in pair(2, 3, 1000))
    expected = torch.stack([tk.snr(e[0], r[0]), tk.snr(e[1, :, :120], r[1, :, :120])])
    torch.testing.assert_close(tk.snr(e, r, lengths=lengths), expected)
    assert tk.find_delay(e, r, 16000, lengths=list(lengths)).overlap.tolist() == [[1000] * 3, [120] * 3]


@pytest.mark.parametrize("lengths", [300, [300], torch.tensor(300)], ids=str)
@pytest.mark.parametrize("shape", [(), (1,), (2, 3)], ids=str)
def test_one_length_serves_all_items(shape, lengths):
    e, r = pair(*shape, 1000)
    torch.testing.assert_close(tk.snr(e, r, lengths=lengths), tk.snr(e[..., :300], r[..., :300]))


def test_a_tuple_of_two_gives_each_signal_its_own_lengths():
    _, r = pair(2, 1000)
    assert tk.find_delay(r, r, 16000, lengths=([400, 900], [800, 500])).overlap.tolist() == [400, 500]
    assert tk.find_delay(r, r, 16000, lengths=(None, [800, 500])).overlap.tolist() == [800, 500]
    assert tk.find_delay(r[0], r[0], 16000, lengths=(400, 900)).overlap == 400
    assert tk.find_delay(r, r, 16000, lengths=(400, 900)).overlap.tolist() == [400, 900]  # One per item.


@every_function
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (torch.tensor([1.0, 0.5]), "relative to the longest"),
        (torch.tensor([True, False]), "whole numbers"),
        ([1000, 1001], "hold 1000 samples"),
        ([-1, 1000], "run from -1"),
        ([1000] * 3, r"shape \(3,\)"),
        (torch.ones(2, 3, 1000, dtype=torch.long), r"shape \(2, 3, 1000\)"),
        ([], r"shape \(0,\)"),
        ([1000, None], "list of sample counts"),
        ([[1000], [5, 5]], "list of sample counts"),
        ("all", "list of sample counts"),
    ],
)
def test_bad_lengths_are_refused(function, lengths, message):
    with pytest.raises(tk.InputError, match=message):
        function(*pair(2, 3, 1000), lengths=lengths)


@pytest.mark.parametrize(
    ("dtype", "samples"),
    [
        ("uint8", [0, 128, 192]),
        ("int8", [-128, 0, 64]),
        ("int16", [-(2**15), 0, 2**14]),
        ("int32", [-(2**31), 0, 2**30]),
    ],
)
def test_pcm_is_scaled_to_full_scale(dtype, samples):
    pcm = np.array(samples, dtype)
    for signal in (pcm, torch.from_numpy(pcm)):
        assert tk.sdi(signal, torch.tensor([-1.0, 0.0, 0.5])) == 0


@pytest.mark.parametrize(
    "signal",
    [
        torch.ones(100, dtype=torch.int64),
        torch.ones(100, dtype=torch.bool),
        torch.ones(100, dtype=torch.complex64),
        np.ones(100, np.uint16),
        np.ones(100, complex),
        np.ones(100, object),
    ],
    ids=lambda signal: str(signal.dtype),
)
def test_other_dtypes_are_refused(signal):
    with pytest.raises(tk.InputError, match=r"estimate has dtype.*float32"):
        tk.snr(signal, torch.ones(100))
    with pytest.raises(tk.InputError, match="reference has dtype"):
        tk.snr(torch.ones(100), signal)


@pytest.mark.parametrize("signal", [[torch.ones(5), torch.ones(7)], "clip.wav", None], ids=["list", "path", "None"])
def test_other_types_are_refused(signal):
    with pytest.raises(tk.InputError, match="tensor or a NumPy array"):
        tk.snr(signal, torch.ones(2, 7))


def test_the_result_is_float64_only_if_a_signal_is(device, form):
    e, r = (x.to(device) for x in pair(100))
    assert tk.snr(e.half(), r.bfloat16()).dtype == torch.float32
    for mixed in (tk.snr(e.half(), r.double()), tk.snr(e.double().cpu().numpy(), r)):
        assert mixed.dtype == torch.float64 and mixed.device == e.device


def test_tensors_on_two_devices_are_refused_and_an_array_follows_the_tensor():
    e, r = pair(2, 100)
    with pytest.raises(tk.InputError, match=r"meta.*cpu.*one device"):
        tk.snr(e.to("meta"), r)
    assert tk.snr(e.numpy(), r.to("meta"), lengths=[100, 50]).is_meta


@pytest.mark.parametrize("rate", [16e3, np.int64(16000), np.float32(16000)], ids=repr)
def test_a_whole_sample_rate_of_any_type_passes(rate):
    sample_rate = tk.find_delay(*pair(300), rate).sample_rate
    assert sample_rate == 16000 and type(sample_rate) is int


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: losses.SNRLoss(reduction="average"), "reduction"),
        (lambda: losses.SISDRLoss(max_db="30"), "max_db"),
        (lambda: losses.SISDRLoss(max_db=float("nan")), "max_db"),
        (lambda: losses.STOILoss(True), "sample_rate"),
        (lambda: losses.SDRLoss(filter_length=0), "filter_length"),
        (lambda: losses.PESLoss(0), "frame_length"),
        (lambda: losses.EPSLoss(100, silence_db=None), "silence_db"),
        (lambda: losses.AlignedLoss(tk.si_sdr, 16000), "wraps a loss"),
        (lambda: losses.PITLoss("si_sdr"), "wraps a loss"),
    ],
)
def test_a_loss_refuses_bad_options_when_it_is_made(make, name):
    with pytest.raises(tk.InputError, match=name):
        make()


@pytest.mark.parametrize("rate", [torch.tensor(16000), torch.tensor([16000, 16000]), np.array([16e3] * 2), [16000] * 2])
def test_a_sample_rate_as_a_dataloader_collates_it(rate):
    e, r = tk.samples.noisy_pair(clips=2, seconds=1)
    assert torch.equal(tk.stoi(e, r, rate), tk.stoi(e, r, 16000))
    assert torch.equal(tk.score(e, r, rate, "ssnr")["ssnr"], tk.score(e, r, 16000, "ssnr")["ssnr"])
    assert losses.STOILoss(rate).sample_rate == tk.find_delay(e, r, rate).sample_rate == 16000
    with pytest.raises(tk.InputError, match=r"one rate .* \[8000, 16000\]"):
        tk.stoi(e, r, torch.tensor([16000, 8000]))


def test_only_a_copy_from_the_host_to_cuda_does_not_wait():
    class Recorded:
        is_cpu = True

        def to(self, device, non_blocking):
            return non_blocking

    assert [moved(Recorded(), torch.device(kind)) for kind in ("cuda", "mps", "cpu")] == [True, False, False]
