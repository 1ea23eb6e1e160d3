"""Word and character error rates: what a recogniser hears, against a text or what it hears in the reference."""

import functools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..callbacks.dispatch import clips, digest
from ..errors import InputError, KudioError, require
from ..inputs import Inputs
from ..measures import name_of
from ..scores import Scores
from .recognition import INSTALL, Recognizer

Recognize: TypeAlias = Callable[[Sequence[Tensor], int], Sequence[str]]
Model: TypeAlias = str | os.PathLike[str] | Recognize
Normalizer: TypeAlias = str | Callable[[str], str]


class Heard(NamedTuple):
    """For each row, None if it has failed, or else the estimate's transcript and the text that it should have been."""

    pairs: list[tuple[str, str] | None]
    skipped: list[bool]
    about: str


def transcribed(inputs: Inputs, model: Model, language: str | None) -> Heard:
    """Recognise the estimates and, without texts, the references. Silence is never sent to the model."""
    if callable(model) and language is not None:
        raise InputError("A language is for a model that is given by name. A function of your own knows its own.")
    recognize = model if callable(model) else Recognizer(model, language)
    about, rows = (
        recognize.about if isinstance(recognize, Recognizer) else name_of(model),
        list(clips(inputs.unshifted or inputs.pair)),
    )
    sides = 1 if inputs.text is not None else 2

    def key(signal: np.ndarray) -> bytes:
        return digest(signal, inputs.rate, about, id(model) if callable(model) else None)

    keys = [row and [key(signal) for signal in row[:sides]] for row in rows]
    signals = {k: x for own, row in zip(keys, rows, strict=True) if own and row for k, x in zip(own, row, strict=False)}
    new = {
        k: torch.from_numpy(x).to(inputs.pair.estimate.device)
        for k, x in signals.items()
        if k not in inputs.heard and x.any()
    }
    inputs.heard.update(zip(new, _texts(recognize, list(new.values()), inputs.rate) if new else (), strict=True))
    pairs = [
        own
        and (inputs.heard.get(own[0], ""), inputs.heard.get(own[1], "") if inputs.text is None else inputs.text[index])
        for index, own in enumerate(keys)
    ]
    return Heard(pairs, [row is not None and sides == 2 and not row[1].any() for row in rows], about)  # type: ignore[arg-type]


def error_rates(heard: Heard, inputs: Inputs, normalizer: Normalizer, characters: bool) -> tuple[dict[str, Any], str]:
    """The fields of `wer` or `cer`, and how they were made. An empty text counts as one word in a row's own rate."""
    distance = require("rapidfuzz.distance", "WER and CER", INSTALL).Levenshtein.distance
    normalize, counts = normalizer if callable(normalizer) else _normalizer(normalizer), []
    for pair in heard.pairs:
        words = [normalize(text).split() for text in pair or ()]
        units = [" ".join(own) for own in words] if characters else words
        counts.append((distance(*units), len(units[1])) if pair else (math.nan, math.nan))
    like = inputs.pair
    skipped = torch.tensor(heard.skipped, dtype=torch.bool, device=like.estimate.device)
    errors, total = torch.tensor(counts, dtype=like.dtype, device=skipped.device).reshape(-1, 2).unbind(-1)
    values = {"": errors / total.clamp(min=1), "errors": errors, "total": total}
    about = f"{heard.about}, normalised by {name_of(normalizer) if callable(normalizer) else normalizer}"
    fields: dict[str, Any] = {
        key: Scores(value.masked_fill(skipped, math.nan), skipped).shaped(like.shape, like.dtype)
        for key, value in values.items()
    }
    texts = {
        key: [pair[side] if pair else "" for pair in heard.pairs] for side, key in enumerate(("transcript", "text"))
    }
    return fields | texts | {"method": [about] * len(counts)}, about


def _texts(recognize: Recognize, signals: list[Tensor], rate: int) -> list[str]:
    try:
        texts = recognize(signals, rate)
        texts = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else texts
    except KudioError:
        raise
    except Exception as error:
        raise InputError(f"The recogniser {name_of(recognize)} raised {type(error).__name__}: {error}") from error
    if not (isinstance(texts, list) and len(texts) == len(signals) and all(isinstance(text, str) for text in texts)):
        raise InputError(
            f"{name_of(recognize)} must return a string for each of {len(signals)} clips, not {texts!r:.80}."
        )
    return texts


@functools.cache
def _normalizer(name: str) -> Callable[[str], str]:
    if name == "basic":
        strip = require("jiwer", "WER and CER", INSTALL).RemovePunctuation()
        return lambda text: strip(re.sub(r"[-/\u2010-\u2015]", " ", unicodedata.normalize("NFKC", text).lower()))
    if name == "english":
        return require("transformers.models.whisper.english_normalizer", "WER", INSTALL).EnglishTextNormalizer({})
    if name != "none":
        raise InputError(f"The normalizer must be 'basic', 'english', 'none' or a function, not {name!r}.")
    return str
