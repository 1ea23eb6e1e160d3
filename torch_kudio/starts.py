"""How the measures start that run in the pool or share work within a call. Each takes its function's options."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .callbacks import perceptual
from .callbacks.dispatch import Pending
from .convention import Batch
from .functional import bss, composite, intelligibility, music
from .inputs import Inputs
from .learned import words
from .learned.dnsmos import checked_ratings
from .learned.recognition import DEFAULT_MODEL
from .learned.weights import load
from .scores import Scores

Fields: TypeAlias = Mapping[str, Scores | list[str]]  # By the keys of a measure's outputs. A list has a text per row.


class Started(NamedTuple):
    """A measure under way. It keeps no audio."""

    result: Callable[[], Fields]
    pending: Pending | None = None
    label: str = "{}"  # What becomes of its outputs' labels, where the kind of score depends on the input or a model.
    about: str = ""  # The model behind it, as results record it.


def finished(fields: Fields, **facts: Any) -> Started:
    """A measure that has nothing to wait for."""
    return Started(lambda: fields, **facts)


def in_shape(inputs: Inputs, function: Callable[..., Any], axes: int, alone: bool = False, /, **options: Any) -> Fields:
    """Call a function of `Scores` with the `axes` before time that it needs: sources (1), or stems and channels (2)."""
    batch = inputs.alone if alone else (inputs.joint if axes else None) or inputs.batch
    axis = inputs.source_axis if axes == 1 else -2
    e, r, lengths = _shaped(batch)
    if axis != -2:  # Each channel has its own sources.
        e, r, lengths = (
            e.movedim(axis, -2),
            r.movedim(axis, -2),
            lengths if lengths is None else lengths.movedim(axis + 1, -1),
        )
    result = function(e, r, lengths=lengths, **options)

    def back(field: Tensor) -> Tensor:
        return field.movedim(-1, axis + 1) if axis != -2 and field.ndim == len(batch.shape) else field

    fields = {"": result} if isinstance(result, Scores) else result
    return {key: Scores(*map(back, field)) if isinstance(field, Scores) else field for key, field in fields.items()}


def pesq(inputs: Inputs, *, mode: str = "auto", scale: str = "lqo", workers: int | None = None) -> Started:
    band = perceptual.band_of(inputs.rate, mode, scale)
    pending = inputs.once(_pesq, band, workers)
    label = perceptual.pesq_label(inputs.rate, mode, scale).replace("PESQ", "{}")
    return Started(lambda: {"": perceptual.on_scale(pending.result(), scale)}, pending, label)


def ratings(inputs: Inputs, *, workers: int | None = None) -> Started:
    band = composite.rated_band(inputs.rate)
    pending = inputs.once(_pesq, band, workers)
    try:
        parts = inputs.once(_distances)
    except BaseException:
        pending.cancel()
        raise
    return Started(lambda: composite.ratings(parts, pending.result(), band), pending)


def llr(inputs: Inputs) -> Started:
    return finished({"": inputs.once(_distances).llr.shaped(inputs.batch.shape, inputs.batch.dtype)})


def wss(inputs: Inputs) -> Started:
    return finished({"": inputs.once(_distances).wss.shaped(inputs.batch.shape, inputs.batch.dtype)})


def stoi(inputs: Inputs) -> Started:
    return finished({"": inputs.once(_envelopes)(True, False)[0]})


def estoi(inputs: Inputs) -> Started:
    return finished({"": inputs.once(_envelopes)(False, True)[0]})


def bss_eval(inputs: Inputs, **options: Any) -> Started:
    return finished(inputs.once(in_shape, bss.bss_scores, 1, **options))


def csdr(inputs: Inputs, **options: Any) -> Started:
    frames = inputs.once(_frames, **options)
    return finished({"": frames.median(frames.sdr()), "dropped": frames.dropped()})


def bss_eval_v4(inputs: Inputs, *, filter_length: int = 512, **options: Any) -> Started:
    frames, ratios = inputs.once(_frames, **options), inputs.once(_ratios, filter_length, **options)
    return finished({key: frames.median(ratio) for key, ratio in ratios._asdict().items()})


def museval_frames(inputs: Inputs) -> Started:
    """Each stem's frames as a text, so that they travel in its row: through the journal, and between ranks."""
    frames, ratios = inputs.once(_frames), torch.stack(list(inputs.once(_ratios, 512)), -1).flatten(0, 1)
    counts = frames.energies.exists.sum(-1).flatten().tolist()
    texts = [
        json.dumps(own[:count].round(decimals=5).tolist()) for own, count in zip(ratios.cpu(), counts, strict=True)
    ]
    return finished({"": texts, "dropped": frames.dropped()})


def dnsmos(inputs: Inputs, *, personalized: bool = False, all_windows: bool = False, weights: Any = None) -> Started:
    networks = load(weights, personalized)
    label = networks.label + " (all windows)" * bool(all_windows)
    fields = checked_ratings(inputs.alone, inputs.rate, networks, all_windows)
    return finished(fields, label=label, about=f"weights {', '.join(networks.hashes)}")


def wer(
    inputs: Inputs,
    *,
    recognizer: words.Model = DEFAULT_MODEL,
    language: str | None = None,
    normalizer: words.Normalizer = "basic",
) -> Started:
    return _error_rates(inputs, recognizer, language, normalizer, False)


def cer(
    inputs: Inputs,
    *,
    recognizer: words.Model = DEFAULT_MODEL,
    language: str | None = None,
    normalizer: words.Normalizer = "basic",
) -> Started:
    return _error_rates(inputs, recognizer, language, normalizer, True)


def _error_rates(
    inputs: Inputs, model: words.Model, language: str | None, normalizer: words.Normalizer, characters: bool
) -> Started:
    fields, about = words.error_rates(words.transcribed(inputs, model, language), inputs, normalizer, characters)
    return finished(fields, label="d{}" if inputs.text is None else "{}", about=about)


def _frames(inputs: Inputs, window_seconds: float = 1.0, hop_seconds: float = 1.0) -> music.Frames:
    e, r, lengths = _shaped(inputs.joint or inputs.batch)
    return music.framed(e, r, inputs.rate, lengths, window_seconds, hop_seconds)


def _ratios(inputs: Inputs, filter_length: int, **options: Any) -> music.BSSEvalV4:
    return music.ratios(inputs.once(_frames, **options), filter_length)


def _shaped(batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
    e, r = (x.reshape(*batch.shape, x.shape[-1]) for x in (batch.estimate, batch.reference))
    return e, r, None if batch.lengths is None else batch.lengths.reshape(batch.shape)


def _pesq(inputs: Inputs, band: perceptual.Band, workers: int | None) -> Pending:
    workers = inputs.workers if workers is None else workers
    return perceptual.begin_pesq(inputs.pair, inputs.rate, band, workers, inputs.memory)


def _distances(inputs: Inputs) -> composite.Distances:
    return composite.distances(inputs.batch, inputs.rate)


def _envelopes(inputs: Inputs) -> Callable[[bool, bool], list[Scores]]:
    return intelligibility.front_end(inputs.batch, inputs.rate)
