import inspect

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from torch_kudio import InputError
from torch_kudio.models import InformedSeparatorWithAttention

PAPER = {
    "mix_features": 513,
    "mix_encoding_size": 513,
    "mix_encoder_layers": 2,
    "side_info_features": 1,
    "side_info_encoding_size": 513,
    "side_info_encoder_layers": 2,
    "connector_output_size": 513,
    "target_decoding_hidden_size": 513,
    "target_decoding_features": 513,
    "target_decoder_layers": 2,
}
SMALL = dict(zip(PAPER, (9, 5, 2, 2, 3, 1, 7, 4, 11, 3), strict=True))


@pytest.fixture
def separator():
    torch.manual_seed(0)
    return InformedSeparatorWithAttention(**SMALL).double()


@pytest.fixture
def inputs():
    generator = torch.Generator().manual_seed(1)
    return tuple(torch.rand(shape, generator=generator, dtype=torch.float64) for shape in [(3, 10, 9), (3, 6, 2)])


def test_takes_the_papers_arguments_in_order_and_defaults_to_its_values():
    parameters = inspect.signature(InformedSeparatorWithAttention).parameters
    assert [(name, parameter.default) for name, parameter in parameters.items()] == list(PAPER.items())
    with torch.device("meta"):
        magnitudes, attention = InformedSeparatorWithAttention(**PAPER)(torch.empty(2, 3, 513), torch.empty(2, 4, 1))
    assert (magnitudes.shape, attention.shape) == ((2, 3, 513), (2, 3, 4))


def test_equals_the_papers_equations_in_numpy(separator, inputs):
    # These names are also the checkpoint format.
    weights = {name: value.numpy() for name, value in separator.state_dict().items()}

    def one_way(sequence, name, suffix):
        w, u, b, c = (weights[f"{name}.{kind}_{suffix}"] for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        hidden, cell, states = np.zeros(u.shape[1]), 0, []
        for step in sequence:
            admit, keep, new, emit = np.split(w @ step + u @ hidden + b + c, 4)
            cell = expit(keep) * cell + expit(admit) * np.tanh(new)
            hidden = expit(emit) * np.tanh(cell)
            states.append(hidden)
        return np.array(states)

    def blstm(x, name, layers):
        for layer in range(layers):
            x = np.hstack([one_way(x, name, f"l{layer}"), one_way(x[::-1], name, f"l{layer}_reverse")[::-1]])
        return x

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    result = separator(*inputs)
    for item, (mix, side) in enumerate(zip(*(x.numpy() for x in inputs), strict=True)):
        mix_code, side_code = blstm(mix, "mix_encoder", 2), blstm(side, "side_info_encoder", 1)
        attention = softmax(mix_code @ weights["bilinear.weight"] @ side_code.T, axis=1)
        joined = np.tanh(linear(np.hstack([attention @ side_code, mix_code]), "connector"))
        magnitudes = np.maximum(linear(blstm(joined, "decoder", 3), "output"), 0)
        np.testing.assert_allclose(result.attention[item].detach(), attention, atol=1e-12)
        np.testing.assert_allclose(result.magnitudes[item].detach(), magnitudes, atol=1e-12)


def test_padding_is_invisible(separator, inputs, device):
    separator, (mix, side) = separator.to(device), (x.to(device) for x in inputs)
    frames, steps = [7, 10, 1], [6, 2, 3]
    for item in range(3):
        mix[item, frames[item] :] = side[item, steps[item] :] = torch.nan
    result = separator(mix, side, mix_lengths=torch.tensor(frames, device=device), side_info_lengths=steps)
    for item, (m, n) in enumerate(zip(frames, steps, strict=True)):
        alone = separator(mix[item : item + 1, :m], side[item : item + 1, :n])
        torch.testing.assert_close(result.magnitudes[item, :m], alone.magnitudes[0])
        torch.testing.assert_close(result.attention[item, :m, :n], alone.attention[0])
        assert not result.magnitudes[item, m:].any()
        assert not result.attention[item, m:].any() and not result.attention[item, :, n:].any()
    result.magnitudes.sum().backward()
    for name, parameter in separator.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, mix, side: f(mix.transpose(1, 2), side), r"mix has shape \(3, 9, 10\).*features last"),
        (lambda f, mix, side: f(mix[0], side[0]), "mix has shape"),
        (lambda f, mix, side: f(mix, side[:, :0]), "side_info has shape"),
        (lambda f, mix, side: f(mix, side[:2]), "batch size"),
        (lambda f, mix, side: f(mix * 1j, side), "abs"),
        (lambda f, mix, side: f(mix, side > 0), "torch.bool"),
        (lambda f, mix, side: f(mix, side, mix_lengths=[1, 2, 11]), "mix_lengths must be 3 whole numbers from 1 to 10"),
        (lambda f, mix, side: f(mix, side, mix_lengths=[1.0, 1.0, 1.0]), "whole numbers"),
        (lambda f, mix, side: f(mix, side, side_info_lengths=[0, 1, 2]), "side_info_lengths"),
        (lambda f, mix, side: f(mix, side, side_info_lengths=[1, 2]), "side_info_lengths"),
    ],
)
def test_bad_input_is_refused(separator, inputs, call, message):
    with pytest.raises(InputError, match=message):
        call(separator, *inputs)


@pytest.mark.parametrize("name", PAPER)
def test_bad_sizes_are_refused_by_name(name):
    with pytest.raises(InputError, match=name):
        InformedSeparatorWithAttention(**{**SMALL, name: 0})


def test_the_authors_weights_load():
    parts = {
        "mix_encoder.LSTM": torch.nn.LSTM(7, 3, 2, bidirectional=True),
        "side_info_encoder.LSTM": torch.nn.LSTM(2, 4, 1, bidirectional=True),
        "connection.fc": torch.nn.Linear(14, 5),
        "target_decoder.LSTM": torch.nn.LSTM(5, 6, 3, bidirectional=True),
        "target_decoder.fc": torch.nn.Linear(12, 9),
    }
    state = {f"{name}.{key}": value for name, part in parts.items() for key, value in part.state_dict().items()}
    state["attention.w_s"] = torch.randn(6, 8)
    model = InformedSeparatorWithAttention.from_authors(state)
    assert torch.equal(model.bilinear.weight, state["attention.w_s"])
    assert torch.equal(model.decoder.weight_hh_l2_reverse, state["target_decoder.LSTM.weight_hh_l2_reverse"])
    assert model(torch.rand(1, 5, 7), torch.rand(1, 3, 2)).magnitudes.shape == (1, 5, 9)
    for wrong, message in (
        ({"model_state_dict": state}, "pass the state_dict"),
        (dict(list(state.items())[1:]), "lacks"),
    ):
        with pytest.raises(InputError, match=message):
            InformedSeparatorWithAttention.from_authors(wrong)
