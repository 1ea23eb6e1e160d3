"""The separator for which PES and EPS were invented."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .convention import Lengths, positive_int, within
from .errors import InputError

__all__ = ["InformedSeparatorWithAttention", "Separation"]

# What the authors' model calls each part.
_AUTHORS = {
    "mix_encoder.LSTM.": "mix_encoder.",
    "side_info_encoder.LSTM.": "side_info_encoder.",
    "attention.w_s": "bilinear.weight",
    "connection.fc.": "connector.",
    "target_decoder.LSTM.": "decoder.",
    "target_decoder.fc.": "output.",
}


class Separation(NamedTuple):
    """What `InformedSeparatorWithAttention` returns."""

    magnitudes: Tensor  # (batch, frames, target_decoding_features), never negative.
    attention: Tensor  # (batch, frames, steps); each frame's weights sum to 1.


class InformedSeparatorWithAttention(nn.Module):
    """Estimate one source's magnitudes from a mixture's, helped by side information that is not aligned to it.

    Schulze-Forster, Doire, Richard and Badeau, "Weakly informed audio source separation", WASPAA 2019. Each frame of
    the mixture attends to the whole side sequence, so the model learns the alignment as it learns to separate. The
    last layer is a ReLU, which can predict exact silence. The defaults are the paper's values.

    Args:
        mix_features: Frequency bins of the mixture.
        mix_encoding_size: Hidden size, per direction, of the LSTM that encodes the mixture.
        mix_encoder_layers: Its layers.
        side_info_features: Features of one step of side information: 1 for vocal activity.
        side_info_encoding_size: Hidden size, per direction, of the LSTM that encodes the side information.
        side_info_encoder_layers: Its layers.
        connector_output_size: Size of the layer that joins the attended side information and the mixture's code.
        target_decoding_hidden_size: Hidden size, per direction, of the decoding LSTM.
        target_decoding_features: Frequency bins of the target.
        target_decoder_layers: Layers of the decoding LSTM.

    >>> separator = InformedSeparatorWithAttention(
    ...     mix_encoding_size=8, side_info_encoding_size=8, connector_output_size=8, target_decoding_hidden_size=8
    ... )
    >>> magnitudes, attention = separator(torch.rand(2, 50, 513), torch.ones(2, 12, 1))
    >>> magnitudes.shape, attention.shape
    (torch.Size([2, 50, 513]), torch.Size([2, 50, 12]))
    """

    def __init__(
        self,
        mix_features: int = 513,
        mix_encoding_size: int = 513,
        mix_encoder_layers: int = 2,
        side_info_features: int = 1,
        side_info_encoding_size: int = 513,
        side_info_encoder_layers: int = 2,
        connector_output_size: int = 513,
        target_decoding_hidden_size: int = 513,
        target_decoding_features: int = 513,
        target_decoder_layers: int = 2,
    ) -> None:
        super().__init__()
        self.mix_encoder = _bidirectional_lstm(
            positive_int(mix_features, "mix_features"),
            positive_int(mix_encoding_size, "mix_encoding_size"),
            positive_int(mix_encoder_layers, "mix_encoder_layers"),
        )
        self.side_info_encoder = _bidirectional_lstm(
            positive_int(side_info_features, "side_info_features"),
            positive_int(side_info_encoding_size, "side_info_encoding_size"),
            positive_int(side_info_encoder_layers, "side_info_encoder_layers"),
        )
        mix_code, side_code = 2 * self.mix_encoder.hidden_size, 2 * self.side_info_encoder.hidden_size
        self.bilinear = nn.Linear(side_code, mix_code, bias=False)
        self.connector = nn.Linear(side_code + mix_code, positive_int(connector_output_size, "connector_output_size"))
        self.decoder = _bidirectional_lstm(
            self.connector.out_features,
            positive_int(target_decoding_hidden_size, "target_decoding_hidden_size"),
            positive_int(target_decoder_layers, "target_decoder_layers"),
        )
        self.output = nn.Linear(
            2 * self.decoder.hidden_size, positive_int(target_decoding_features, "target_decoding_features")
        )

    @classmethod
    def from_authors(cls, state_dict: Mapping[str, Tensor]) -> "InformedSeparatorWithAttention":
        """The model with the sizes and weights in a `state_dict` of the authors' own class (schufo/wiass)."""
        state = {}
        for key, value in state_dict.items():
            name = str(key).removeprefix("module.")  # As DataParallel saves them.
            if (prefix := next((prefix for prefix in _AUTHORS if name.startswith(prefix)), None)) is None:
                raise InputError(
                    f"{key!r} is no weight of the authors' model. Of a checkpoint, pass the state_dict in it."
                )
            state[_AUTHORS[prefix] + name.removeprefix(prefix)] = value

        def sizes(lstm: str) -> tuple[int, int, int]:
            layers = sum(key.startswith(f"{lstm}.weight_ih") for key in state) // 2
            return state[f"{lstm}.weight_ih_l0"].shape[1], state[f"{lstm}.weight_hh_l0"].shape[1], layers

        try:
            connector, hidden, layers = sizes("decoder")
            model = cls(
                *sizes("mix_encoder"), *sizes("side_info_encoder"), connector, hidden, len(state["output.bias"]), layers
            )
            model.load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            raise InputError(f"The state_dict lacks or misshapes some of the authors' weights: {error}") from error
        return model

    def forward(
        self, mix: Tensor, side_info: Tensor, *, mix_lengths: Lengths = None, side_info_lengths: Lengths = None
    ) -> Separation:
        """Separate a batch. A padded item gives what it gives alone, and zeros for its padding.

        Args:
            mix: Magnitudes, `(batch, frames, mix_features)`. torchaudio's spectrograms need `.transpose(1, 2)`.
            side_info: `(batch, steps, side_info_features)`, with any number of steps.
            mix_lengths: The frames of each item, `(batch,)`.
            side_info_lengths: The steps of each item, `(batch,)`. Packing reads both on the host.
        """
        _check_sequence(mix, "mix", self.mix_encoder.input_size)
        _check_sequence(side_info, "side_info", self.side_info_encoder.input_size)
        if len(mix) != len(side_info):
            raise InputError(f"mix {tuple(mix.shape)} and side_info {tuple(side_info.shape)} differ in batch size.")
        frames = _counts(mix_lengths, "mix_lengths", mix)
        steps = _counts(side_info_lengths, "side_info_lengths", side_info)

        mix_code = _run(self.mix_encoder, mix, frames)
        side_code = _run(self.side_info_encoder, side_info, steps)
        scores = mix_code @ self.bilinear(side_code).transpose(1, 2)
        if steps is not None:
            scores = torch.where(within(steps.to(mix.device), side_info.shape[1])[:, None], scores, -torch.inf)
        attention = scores.softmax(-1)
        joined = self.connector(torch.cat([attention @ side_code, mix_code], -1)).tanh()
        magnitudes = self.output(_run(self.decoder, joined, frames)).relu()
        if frames is None:
            return Separation(magnitudes, attention)
        valid = within(frames.to(mix.device), mix.shape[1])[..., None]
        return Separation(magnitudes * valid, attention * valid)


def _bidirectional_lstm(features: int, size: int, layers: int) -> nn.LSTM:
    return nn.LSTM(features, size, layers, batch_first=True, bidirectional=True)


def _run(lstm: nn.LSTM, sequence: Tensor, counts: Tensor | None) -> Tensor:
    if counts is None:
        return lstm(sequence)[0]
    # Unpacked, the backward direction would start in the padding.
    packed = pack_padded_sequence(sequence, counts, batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True, total_length=sequence.shape[1])[0]


def _check_sequence(sequence: Tensor, name: str, features: int) -> None:
    if not isinstance(sequence, Tensor) or not sequence.is_floating_point():
        kind = sequence.dtype if isinstance(sequence, Tensor) else type(sequence).__name__
        raise InputError(
            f"{name} must be a real floating tensor, not {kind}. Take .abs() of an STFT, .float() of a mask."
        )
    if sequence.ndim != 3 or sequence.shape[2] != features or sequence.shape[1] == 0:
        raise InputError(
            f"{name} has shape {tuple(sequence.shape)}, but must be (batch, time, {features}) with time at least 1. "
            f"Put the features last, or change {name}_features."
        )


def _counts(lengths: Lengths, name: str, sequence: Tensor) -> Tensor | None:
    if lengths is None:
        return None
    counts, (batch, time, _) = torch.as_tensor(lengths, device="cpu"), sequence.shape
    if counts.is_floating_point() or counts.shape != (batch,) or ((counts < 1) | (counts > time)).any():
        raise InputError(f"{name} must be {batch} whole numbers from 1 to {time}, not {counts.tolist()}.")
    return counts
