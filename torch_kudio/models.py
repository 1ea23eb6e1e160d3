"""The informed source separator from the paper that introduced the metrics PES and EPS."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .convention import Lengths, positive_int, within
from .errors import InputError

__all__ = ["InformedSeparatorWithAttention", "Separation"]

# How the name of a weight starts in the authors' model, and how it starts here.
_AUTHORS_PREFIXES = {
    "mix_encoder.LSTM.": "mix_encoder.",
    "side_info_encoder.LSTM.": "side_info_encoder.",
    "attention.w_s": "bilinear.weight",
    "connection.fc.": "connector.",
    "target_decoder.LSTM.": "decoder.",
    "target_decoder.fc.": "output.",
}


class Separation(NamedTuple):
    """The result of `InformedSeparatorWithAttention`: a named tuple of the separated source and the alignment.

    Args:
        magnitudes: The source's magnitude spectrogram, `(batch, frames, target_decoding_features)`. It is never
            negative.
        attention: The weight that each frame of the mixture gives to each step of the side information,
            `(batch, frames, steps)`. A frame's weights sum to 1, unless the frame is padding, where they are 0.

    Example:
        >>> import torch
        >>> from torch_kudio.models import InformedSeparatorWithAttention
        >>> separator = InformedSeparatorWithAttention(
        ...     mix_encoding_size=8, side_info_encoding_size=8, connector_output_size=8, target_decoding_hidden_size=8
        ... )
        >>> separation = separator(torch.rand(2, 50, 513), torch.ones(2, 12, 1))
        >>> separation.magnitudes.shape
        torch.Size([2, 50, 513])
        >>> alignment = separation.attention.argmax(-1)  # The step that each frame attends to most.
        >>> alignment.shape
        torch.Size([2, 50])
    """

    magnitudes: Tensor
    attention: Tensor


class InformedSeparatorWithAttention(nn.Module):
    """Estimate one source's magnitudes from a mixture's, helped by side information that is not aligned to it.

    Schulze-Forster, Doire, Richard and Badeau, "Weakly informed audio source separation", WASPAA 2019. Each frame of
    the mixture attends to the whole side sequence, so the model learns the alignment as it learns to separate. The
    last layer is a ReLU, which can predict exact silence. The defaults are the paper's values.

    Args:
        mix_features: Frequency bins of the mixture.
        mix_encoding_size: Hidden size, per direction, of the LSTM that encodes the mixture.
        mix_encoder_layers: Layers of the LSTM that encodes the mixture.
        side_info_features: Features of one step of side information: 1 for vocal activity.
        side_info_encoding_size: Hidden size, per direction, of the LSTM that encodes the side information.
        side_info_encoder_layers: Layers of the LSTM that encodes the side information.
        connector_output_size: Size of the layer that joins the attended side information and the mixture's code.
        target_decoding_hidden_size: Hidden size, per direction, of the decoding LSTM.
        target_decoding_features: Frequency bins of the target.
        target_decoder_layers: Layers of the decoding LSTM.

    Shapes:
        mix: `(batch, frames, mix_features)`, the mixture's magnitude spectrogram.
        side_info: `(batch, steps, side_info_features)`. The number of steps need not be the number of frames.
        Result: A `Separation` of `magnitudes`, `(batch, frames, target_decoding_features)`, and `attention`,
            `(batch, frames, steps)`.

    Example:
        >>> import torch
        >>> from torch_kudio.models import InformedSeparatorWithAttention
        >>> separator = InformedSeparatorWithAttention(
        ...     mix_encoding_size=8, side_info_encoding_size=8, connector_output_size=8, target_decoding_hidden_size=8
        ... )
        >>> mix = torch.rand(2, 50, 513)
        >>> vocal_activity = torch.ones(2, 12, 1)
        >>> magnitudes, attention = separator(mix, vocal_activity)
        >>> magnitudes.shape, attention.shape
        (torch.Size([2, 50, 513]), torch.Size([2, 50, 12]))

        For a padded batch, give each item's lengths. The result is zero in the padding.

        >>> magnitudes, _ = separator(mix, vocal_activity, mix_lengths=[50, 30], side_info_lengths=[12, 7])
        >>> bool(magnitudes[1, 30:].any())
        False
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
        mix_code_size = 2 * self.mix_encoder.hidden_size
        side_code_size = 2 * self.side_info_encoder.hidden_size
        self.bilinear = nn.Linear(side_code_size, mix_code_size, bias=False)
        self.connector = nn.Linear(
            side_code_size + mix_code_size, positive_int(connector_output_size, "connector_output_size")
        )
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
        """Build the model from a `state_dict` of the authors' own class (schufo/wiass), with its sizes and weights.

        Args:
            state_dict: The weights under the authors' names. If a checkpoint holds more than the weights, pass only
                the `state_dict` in it.
        """
        state = {_rename_authors_weight(name): weight for name, weight in state_dict.items()}
        try:
            decoder = _lstm_sizes(state, "decoder")
            mix_encoder = _lstm_sizes(state, "mix_encoder")
            side_info_encoder = _lstm_sizes(state, "side_info_encoder")
            model = cls(
                mix_features=mix_encoder.features,
                mix_encoding_size=mix_encoder.hidden_size,
                mix_encoder_layers=mix_encoder.layers,
                side_info_features=side_info_encoder.features,
                side_info_encoding_size=side_info_encoder.hidden_size,
                side_info_encoder_layers=side_info_encoder.layers,
                connector_output_size=decoder.features,
                target_decoding_hidden_size=decoder.hidden_size,
                target_decoding_features=len(state["output.bias"]),
                target_decoder_layers=decoder.layers,
            )
            model.load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            raise InputError(f"The state_dict lacks or misshapes some of the authors' weights: {error}") from error
        return model

    def forward(
        self, mix: Tensor, side_info: Tensor, *, mix_lengths: Lengths = None, side_info_lengths: Lengths = None
    ) -> Separation:
        """Separate a batch. A padded item gets the same result as it would alone, and zeros in its padding.

        Args:
            mix: Magnitudes, `(batch, frames, mix_features)`. torchaudio's spectrograms need `.transpose(1, 2)`.
            side_info: `(batch, steps, side_info_features)`, with any number of steps.
            mix_lengths: The number of frames of each item, `(batch,)`. By default no item is padded.
            side_info_lengths: The number of steps of each item, `(batch,)`. Both kinds of lengths are copied to the
                CPU, where PyTorch needs them to pack the sequences.

        Returns:
            A `Separation` of `magnitudes`, `(batch, frames, target_decoding_features)`, and `attention`,
            `(batch, frames, steps)`.
        """
        _check_sequence(mix, "mix", self.mix_encoder.input_size)
        _check_sequence(side_info, "side_info", self.side_info_encoder.input_size)
        if len(mix) != len(side_info):
            raise InputError(f"mix {tuple(mix.shape)} and side_info {tuple(side_info.shape)} differ in batch size.")
        frames = _checked_lengths(mix_lengths, "mix_lengths", mix)
        steps = _checked_lengths(side_info_lengths, "side_info_lengths", side_info)

        mix_code = _run_lstm(self.mix_encoder, mix, frames)
        side_code = _run_lstm(self.side_info_encoder, side_info, steps)

        scores = mix_code @ self.bilinear(side_code).transpose(1, 2)
        if steps is not None:
            is_real_step = within(steps.to(mix.device), side_info.shape[1])
            scores = torch.where(is_real_step[:, None], scores, -torch.inf)
        attention = scores.softmax(-1)
        context = attention @ side_code

        joined = self.connector(torch.cat([context, mix_code], -1)).tanh()
        magnitudes = self.output(_run_lstm(self.decoder, joined, frames)).relu()
        if frames is None:
            return Separation(magnitudes, attention)
        is_real_frame = within(frames.to(mix.device), mix.shape[1])[..., None]
        return Separation(magnitudes * is_real_frame, attention * is_real_frame)


class _LSTMSizes(NamedTuple):
    features: int
    hidden_size: int
    layers: int


def _rename_authors_weight(authors_name: str) -> str:
    name = str(authors_name).removeprefix("module.")  # DataParallel adds this prefix.
    for authors_prefix, prefix in _AUTHORS_PREFIXES.items():
        if name.startswith(authors_prefix):
            return prefix + name.removeprefix(authors_prefix)
    raise InputError(
        f"{authors_name!r} is no weight of the authors' model. Of a checkpoint, pass the state_dict in it."
    )


def _lstm_sizes(state: Mapping[str, Tensor], lstm: str) -> _LSTMSizes:
    """Read the sizes of the bidirectional LSTM with this name from the shapes of its weights."""
    input_weights = [name for name in state if name.startswith(f"{lstm}.weight_ih")]
    return _LSTMSizes(
        features=state[f"{lstm}.weight_ih_l0"].shape[1],
        hidden_size=state[f"{lstm}.weight_hh_l0"].shape[1],
        layers=len(input_weights) // 2,  # Each layer has one for each direction.
    )


def _bidirectional_lstm(features: int, hidden_size: int, layers: int) -> nn.LSTM:
    return nn.LSTM(features, hidden_size, layers, batch_first=True, bidirectional=True)


def _run_lstm(lstm: nn.LSTM, sequence: Tensor, lengths: Tensor | None) -> Tensor:
    """An LSTM's output at each time, which is zero in the padding."""
    if lengths is None:
        output, _ = lstm(sequence)
        return output
    # Without packing, the backward direction would start in the padding.
    packed = pack_padded_sequence(sequence, lengths, batch_first=True, enforce_sorted=False)
    packed_output, _ = lstm(packed)
    output, _ = pad_packed_sequence(packed_output, batch_first=True, total_length=sequence.shape[1])
    return output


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


def _checked_lengths(lengths: Lengths, name: str, sequence: Tensor) -> Tensor | None:
    """The lengths of a padded sequence's items as a tensor on the CPU, if any were given."""
    if lengths is None:
        return None
    batch, time, _ = sequence.shape
    counts = torch.as_tensor(lengths, device="cpu")
    if counts.is_floating_point() or counts.shape != (batch,) or ((counts < 1) | (counts > time)).any():
        raise InputError(f"{name} must be {batch} whole numbers from 1 to {time}, not {counts.tolist()}.")
    return counts
