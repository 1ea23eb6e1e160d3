"""The losses on a network's own spectrogram: padding, bad items, the wrappers and the compiler."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import losses

from .support.cases import signals

STFT = {"n_fft": 128, "hop_length": 48, "win_length": 100}
LENGTHS = [3000, 1999, 2500]
COMPARING = [losses.CompressedMSELoss, losses.PhaseLoss]
every_loss = pytest.mark.parametrize("kind", [*COMPARING, losses.ConsistencyLoss], ids=lambda kind: kind.__name__)


def stft(x):
    window = torch.hann_window(100, dtype=x.dtype, device=x.device)
    return torch.stft(x.flatten(0, -2), **STFT, window=window, return_complex=True).unflatten(0, x.shape[:-1])


def batch(device="cpu", dtype=torch.float64):
    """A spectrogram that no waveform has, as `(3, 2, bins, frames)`, and the clean waveform."""
    e, r = (x[..., 5000:8000] for x in signals(device, dtype))
    spectrogram = stft(e)
    noise = torch.randn(spectrogram.shape, dtype=spectrogram.dtype, generator=torch.Generator().manual_seed(0))
    return spectrogram * (1 + 0.3 * noise.to(device)), r


def with_gradient(loss, spectrogram, *others):
    leaf = spectrogram.detach().requires_grad_()
    value = loss(leaf, *others)
    return value.detach(), torch.autograd.grad(value.sum(), leaf)[0]


def total(**options):
    terms = [kind(**STFT) for kind in (*COMPARING, losses.ConsistencyLoss)]
    return losses.SumLoss(*terms, weights=[1, 0.03, 0.1], **options)


@pytest.mark.parametrize("kind", COMPARING)
def test_each_signal_may_be_a_waveform_or_its_spectrogram(kind, device):
    e, r = (x[..., 5000:8000] for x in signals(device, torch.float64))
    loss = kind(**STFT, reduction="none")
    for pair in ((stft(e), r), (e, stft(r)), (stft(e), stft(r)), (stft(e).cpu().numpy(), r)):
        assert_close(loss(*pair), loss(e, r))
    assert_close(tk.compressed_mse(stft(e), r, **STFT), tk.compressed_mse(e, r, **STFT))


@every_loss
@pytest.mark.parametrize("reference_as", ["waveform", "spectrogram"])
def test_a_padded_batch_equals_its_items(kind, reference_as, device):
    spectrogram, r = batch(device)
    loss, clean = kind(**STFT, reduction="none"), stft(r)
    frames = [length // 48 + 1 for length in LENGTHS]
    for index, (length, count) in enumerate(zip(LENGTHS, frames, strict=True)):
        clean[index, ..., :count] = stft(r[index, :, :length])
        spectrogram[index, ..., count:] = clean[index, ..., count:] = r[index, :, length:] = math.nan
    value, gradient = with_gradient(loss, spectrogram, r if reference_as == "waveform" else clean, LENGTHS)
    for index, (length, count) in enumerate(zip(LENGTHS, frames, strict=True)):
        alone = with_gradient(loss, spectrogram[index, ..., :count], r[index, :, :length])
        assert_close((value[index], gradient[index, ..., :count]), alone)
        assert not gradient[index, ..., count:].any()


@every_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_rule_for_bad_items(kind, dtype, device):
    spectrogram, r = batch(device, dtype)
    loss = kind(**STFT, reduction="none")
    expected = with_gradient(loss, spectrogram, r)
    for length in (0, 64):
        value, gradient = with_gradient(loss, spectrogram, r, [3000, length, 3000])
        assert not value[1].any() and not gradient[1].any()
        assert_close([value[::2], gradient[::2]], [x[::2] for x in expected])

    for level in (0, 1e-30, 1e-9):  # A muted estimate is scored.
        spectrogram[1] = level
        assert all(x.isfinite().all() for x in with_gradient(loss, spectrogram, r))

    spectrogram[1, :, 5, 7] = math.inf
    value, gradient = with_gradient(loss, spectrogram, r)
    assert value[1].isnan().all() and gradient[1].isnan().any()
    assert_close([value[::2], gradient[::2]], [x[::2] for x in expected])
    assert with_gradient(kind(**STFT), spectrogram[:0], r[:0])[0] == 0


@every_loss
def test_the_gradient_and_mixed_precision(kind):
    spectrogram, r = batch()
    loss = kind(**STFT)
    small = spectrogram[0, 0, :, :5].clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: loss(x, r[0, 0, :200]), small, fast_mode=True)
    spectrogram, r = spectrogram.to(torch.complex64), r.float()
    expected = loss(spectrogram, r)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(loss(spectrogram, r), expected) and expected.dtype == torch.float32


def test_a_silent_reference_has_no_phase():
    spectrogram, r = batch()
    r[1] = 0
    assert losses.PhaseLoss(**STFT).scores(spectrogram, r).skipped[:, 0].tolist() == [False, True, False]


def test_the_spectrogram_of_a_waveform_is_consistent():
    _, r = batch()
    loss = losses.ConsistencyLoss(**STFT)
    assert loss(stft(r), r) < 1e-20 and loss(stft(r), lengths=3000) < 1e-20 and loss(stft(r[..., :2976])) < 1e-20
    with pytest.warns(tk.KudioWarning, match="0 for any waveform"):
        assert loss(r, r) == 0
    with pytest.raises(tk.InputError, match="Pass lengths="):
        loss(stft(r), torch.tensor(LENGTHS))
    with pytest.raises(tk.InputError, match="no inverse"):
        losses.ConsistencyLoss(hop_length=400)


@pytest.mark.parametrize("reference_as", ["waveform", "spectrogram"])
def test_pit_takes_each_clips_best_order(reference_as, device):
    spectrogram, r = batch(device)
    r = r if reference_as == "waveform" else stft(r)
    expected = with_gradient(total(), spectrogram, r, LENGTHS)
    order = torch.tensor([[0, 1], [1, 0], [1, 0]], device=device)[..., None, None]
    got = with_gradient(
        lambda x, *rest: losses.PITLoss(total())(x.take_along_dim(order, 1), *rest), spectrogram, r, LENGTHS
    )
    assert_close(got, expected)


def test_pit_with_channels_a_spare_output_and_a_nan():
    spectrogram, r = (x[None] for x in batch())  # Three stereo sources.
    loss = losses.PITLoss(total(), source_axis=1, reduction="none")
    assert_close(loss(spectrogram.flip(1), r[:, :2]), total(reduction="none")(spectrogram[:, :2], r[:, :2]))
    spectrogram[0, 2, 0, 0, 0] = math.nan
    assert loss(spectrogram, r[:, :2]).isnan().all()
    with pytest.raises(tk.InputError, match="source_axis=1"):
        losses.PITLoss(total(), source_axis=-3)(spectrogram, r)


def test_mixit_and_weights_against_all_ways():
    spectrogram, r = (x.flatten(0, 1)[None, :3] for x in batch())
    mixtures = torch.stack([r[:, 1], r[:, 0] + r[:, 2]], 1)
    weighted = losses.SourceWeightedLoss(total(), [1, 5])
    values = {}
    for way in itertools.product(range(2), repeat=3):
        sums = [(spectrogram * (torch.tensor(way) == k)[:, None, None]).sum(1) for k in range(2)]
        values[way] = weighted(torch.stack(sums, 1), mixtures, [2900])
    loss = losses.MixITLoss(weighted)
    assert_close(loss(spectrogram, mixtures, [2900]), min(values.values()))
    assert loss.assignment(spectrogram, mixtures, [2900]).tolist() == [[1, 0, 1]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Torchinductor does not support")
@pytest.mark.parametrize(
    ("wrap", "backend"),
    [(lambda loss: loss, "inductor"), (losses.PITLoss, "aot_eager"), (losses.MixITLoss, "aot_eager")],
    ids=["sum", "pit", "mixit"],
)
def test_they_compile_as_one_graph(wrap, backend, device):
    torch.compiler.reset()
    loss, given = wrap(total()), (*batch(device), torch.tensor(LENGTHS, device=device))
    assert_close(
        with_gradient(torch.compile(loss, fullgraph=True, backend=backend), *given), with_gradient(loss, *given)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, r: (x.mT, r), "Transpose it"),
        (lambda x, r: (x[..., :40, :], r), "Pass the n_fft"),
        (lambda x, r: (x[..., :-1], r), "center=True"),
        (lambda x, r: (x, x[..., :-1]), "number of frames"),
        (lambda x, r: (x, r[:, 0]), "same number of leading axes"),
        (lambda x, r: (x, r[:2]), "do not match"),
        (lambda x, r: (torch.view_as_real(x), r), "view_as_complex"),
        (lambda x, r: (x, x, [9000] * 3), "count samples"),
    ],
)
@every_loss
def test_signals_that_do_not_fit_the_stft_are_refused(kind, change, message):
    with pytest.raises(tk.InputError, match=message):
        kind(**STFT)(*change(*batch()))


def test_likely_mistakes_get_a_warning_or_an_error():
    spectrogram, r = batch()
    with pytest.warns(tk.KudioWarning, match="must be complex"):
        losses.CompressedMSELoss(**STFT)(spectrogram.abs().repeat(1, 1, 1, 2), spectrogram.abs().repeat(1, 1, 1, 2))
    with pytest.warns(tk.KudioWarning, match="must be complex"):
        losses.PhaseLoss(**STFT)(spectrogram.angle().mT, spectrogram.angle().mT)
    with pytest.warns(tk.KudioWarning, match="Are they frames"):
        total()(spectrogram, r, [63, 40, 50])
    with pytest.warns(tk.KudioWarning, match="from the front"):
        losses.PITLoss(total())(spectrogram[None], r[None])
    with pytest.raises(tk.InputError, match="take a spectrogram"):
        losses.SumLoss(total(), losses.L1Loss())(spectrogram, r)
    with pytest.raises(tk.InputError, match="only waveforms"):
        losses.AlignedLoss(total(), 16000)(spectrogram, r)
