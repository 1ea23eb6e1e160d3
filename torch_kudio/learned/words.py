"""Word and character error rates: what a recogniser hears, against a text or what it hears in the reference."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..callbacks.context import Context
from ..callbacks.dispatch import clips, digest
from ..catalog.signatures import name_of
from ..convention import PairLengths, Signal, WholePair, as_whole_pair
from ..errors import InputError, ItemWarning, KudioError, require, warn
from ..formulas import FormulaResult, Sharing, metric
from ..measures import MAIN
from ..scores import Scores
from .doubts import NO_WORD_BOUNDARIES, doubt_about
from .normalizers import NormalizerLike, choose_normalizer, is_chinese_or_japanese, join_chinese_and_japanese
from .recognition import DEFAULT_MODEL, INSTALL, Recognizer

Recognize: TypeAlias = Callable[[Sequence[Tensor], int], Sequence[str]]
RecognizerLike: TypeAlias = str | os.PathLike[str] | Recognize

_CHINESE_AND_JAPANESE_CODES = ("zh", "yue", "ja")


class _Heard(NamedTuple):
    """What the recogniser made of a batch, with an entry for each item."""

    transcripts: list[str]  # Of the estimates.
    texts: list[str]  # What they should have been.
    failed: list[bool]
    skipped: list[bool]
    model: str
    texts_were_given: bool  # Otherwise they are the transcripts of the references.
    language: str | None  # The code of the language that the model was told.
    spellings: Mapping[str, str]  # The model's table from British to American words, which may be empty.


@metric
def wer(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: PairLengths = None,
    recognizer: RecognizerLike = DEFAULT_MODEL,
    language: str | None = None,
    normalizer: NormalizerLike = "basic",
    context: Context | None = None,
) -> FormulaResult:
    """Word error rate. Users reach it by its name, through `score`, which supplies the texts."""
    pair = as_whole_pair(estimate, reference, lengths)
    heard = _listen(pair, sample_rate, recognizer, language, context)
    return _error_rates(heard, pair, normalizer, characters=False)


@metric
def cer(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: PairLengths = None,
    recognizer: RecognizerLike = DEFAULT_MODEL,
    language: str | None = None,
    normalizer: NormalizerLike = "basic",
    context: Context | None = None,
) -> FormulaResult:
    """Character error rate, likewise."""
    pair = as_whole_pair(estimate, reference, lengths)
    heard = _listen(pair, sample_rate, recognizer, language, context)
    return _error_rates(heard, pair, normalizer, characters=True)


def _listen(
    pair: WholePair, sample_rate: int, model: RecognizerLike, language: str | None, context: Context | None
) -> _Heard:
    """Transcribe the estimates and, if no texts are given, the references.

    A clip that has been transcribed before is not transcribed again, and silence is never sent to the model.
    """
    if callable(model) and language is not None:
        raise InputError("A language is for a model that is given by name. A function of your own knows its own.")
    recognize = model if callable(model) else Recognizer(model, language)
    model_name = recognize.about if isinstance(recognize, Recognizer) else name_of(model)
    function_id = id(model) if callable(model) else None  # Two functions may have one name.
    given_texts = None if context is None else context.text
    transcripts = {} if context is None else context.transcripts
    unheard: dict[bytes, Tensor] = {}

    def queue(samples: np.ndarray) -> bytes:
        """Note a clip for the recogniser, unless it is silent or known. Gives the key of its transcript."""
        key = digest(samples, sample_rate, model_name, function_id)
        if key not in transcripts and samples.any():
            unheard[key] = torch.from_numpy(samples).to(pair.estimate.device)
        return key

    items = list(clips(pair))  # None stands for an item that holds NaN or inf.
    estimate_keys, reference_keys = {}, {}
    for index, item in enumerate(items):
        if item is not None:
            estimate_keys[index] = queue(item[0])
            if given_texts is None:
                reference_keys[index] = queue(item[1])
    if unheard:
        transcripts.update(zip(unheard, _transcribe(recognize, list(unheard.values()), sample_rate), strict=True))

    heard = _Heard([], [], [], [], model_name, texts_were_given=given_texts is not None, language=None, spellings={})
    if isinstance(recognize, Recognizer):
        heard = heard._replace(language=recognize.language, spellings=recognize.spellings)
    for index, item in enumerate(items):
        if item is None:
            transcript = text = ""
        else:
            transcript = transcripts.get(estimate_keys[index], "")
            text = transcripts.get(reference_keys[index], "") if given_texts is None else given_texts[index]
        heard.transcripts.append(transcript)
        heard.texts.append(text)
        heard.failed.append(item is None)
        heard.skipped.append(item is not None and given_texts is None and not item[1].any())  # A silent reference.
    return heard


def _error_rates(heard: _Heard, pair: WholePair, choice: NormalizerLike, *, characters: bool) -> FormulaResult:
    """Each item's rate, the two counts that a corpus's rate is pooled from, and the texts behind them.

    In an item's own rate, an empty text counts as one word.
    """
    edit_distance = require("rapidfuzz.distance", "WER and CER", INSTALL).Levenshtein.distance
    normalizer = choose_normalizer(choice, heard.spellings)

    def normalized(text: str) -> str:
        text = " ".join(normalizer.function(text).split())
        return join_chinese_and_japanese(text) if characters else text

    def units(text: str) -> Sequence[str]:
        return text if characters else text.split()

    counts = []
    items_by_doubt: dict[str, list[int]] = {}
    for index in range(len(heard.texts)):
        if heard.failed[index] or heard.skipped[index]:
            counts.append((math.nan, math.nan))
            continue
        transcript = normalized(heard.transcripts[index])
        text = normalized(heard.texts[index])
        counts.append((edit_distance(units(transcript), units(text)), len(units(text))))

        doubt = doubt_about(transcript, text, text_was_given=heard.texts_were_given)
        if doubt:
            items_by_doubt.setdefault(doubt, []).append(index)
        # A user's own normaliser may split such a text into words.
        if not characters and not callable(choice) and is_chinese_or_japanese(text):
            items_by_doubt.setdefault(NO_WORD_BOUNDARIES, []).append(index)
    for doubt, items in items_by_doubt.items():
        warn(ItemWarning(doubt, items, pair.shape))

    device = pair.estimate.device
    errors, total = torch.tensor(counts, dtype=pair.dtype, device=device).reshape(-1, 2).unbind(-1)
    skipped = torch.tensor(heard.skipped, dtype=torch.bool, device=device)

    def as_scores(values: Tensor) -> Scores:
        return Scores(values.masked_fill(skipped, math.nan), skipped).shaped(pair.shape, pair.dtype)

    # A table has a column for each method, so the method must be the same for every text of a corpus.
    method = f"{heard.model}, normalised by {normalizer.name}"
    if characters and heard.language in _CHINESE_AND_JAPANESE_CODES:
        method += ", without spaces"
    # A report points out results whose texts differ, and so also those in which these spaces were counted.
    texts = [join_chinese_and_japanese(text) for text in heard.texts] if characters else heard.texts
    fields: dict[str, Scores | list[str]] = {
        MAIN: as_scores(errors / total.clamp(min=1)),
        "errors": as_scores(errors),
        "total": as_scores(total),
        "transcript": heard.transcripts,
        "text": texts,
        "method": [method] * len(counts),
    }
    # Against the reference's transcript, the field calls it the differential rate: dWER.
    return FormulaResult(fields, label_template=None if heard.texts_were_given else "d{}", model=method)


def _transcribe(recognize: Recognize, signals: list[Tensor], sample_rate: int) -> list[str]:
    """Call a recogniser, which may be a user's function, and check what it returns."""
    try:
        with Sharing(None):  # Nothing is shared inside a user's code.
            texts = recognize(signals, sample_rate)
            if isinstance(texts, Iterable) and not isinstance(texts, str):
                texts = list(texts)
    except KudioError:
        raise
    except Exception as error:
        raise InputError(f"The recogniser {name_of(recognize)} raised {type(error).__name__}: {error}") from error
    if not (isinstance(texts, list) and len(texts) == len(signals) and all(isinstance(text, str) for text in texts)):
        raise InputError(
            f"{name_of(recognize)} must return a string for each of {len(signals)} clips, not {texts!r:.80}."
        )
    return texts
