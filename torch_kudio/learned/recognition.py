"""A speech-recognition model of the Hugging Face hub or a folder, as a function from clips to texts."""

import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError, require
from ..primitives import conversion
from .pretrained import folder_stamp, hub_commit, loading, on_device

DEFAULT_MODEL = "openai/whisper-large-v3-turbo"
PIECE_SECONDS = 30
BATCH = 16
INSTALL = "'torch-kudio[asr]'"


class _Pretrained(NamedTuple):
    model: Any
    extractor: Any  # It turns samples into the model's input.
    tokenizer: Any
    commit: str | None  # Of the hub's repository. A folder has none.


class Recognizer:
    """A model that is called with a list of clips and their sample rate, and returns the text of each.

    It decodes greedily in float32, so that a clip's text depends neither on chance nor on the rest of its batch.
    """

    def __init__(self, model: str | os.PathLike[str], language: str | None) -> None:
        name = os.fspath(model)
        files = folder_stamp(name)
        stamp = repr(list(files))
        self.model, self.extractor, self.tokenizer, revision = _load(name, stamp)

        if files:  # A folder has no commit, so the sizes and times of its files stand for one.
            revision = hashlib.sha256(stamp.encode()).hexdigest()
        self.about = name  # Results record this as the model that gave them.
        if revision:
            self.about += f"@{revision[:8]}"
        if language:
            self.about += f" in {language}"
        self.options = _language_options(self.model, name, language)
        self.language = self.options.get("language")
        # Only Whisper's tokenizers have this table, from British to American words.
        self.spellings: dict[str, str] = getattr(self.tokenizer, "english_spelling_normalizer", None) or {}

    def __call__(self, clips: Sequence[Tensor], sample_rate: int) -> list[str]:
        rate = self.extractor.sampling_rate
        conversion.require_converter(sample_rate, rate)
        change = conversion.small_ratio(sample_rate, rate)
        pieces_of_clips = [list(_pieces(conversion.convert(clip.float(), change), rate)) for clip in clips]

        # Padding changes what most models hear, so only pieces of one length share a batch. Whisper pads every piece to
        # its `n_samples`, so all of its pieces can.
        pieces_by_length: dict[int, list[Tensor]] = {}
        for pieces in pieces_of_clips:
            for piece in pieces:
                heard_length = getattr(self.extractor, "n_samples", len(piece))
                pieces_by_length.setdefault(heard_length, []).append(piece)

        text_by_id: dict[int, str] = {}
        for pieces in pieces_by_length.values():
            for first in range(0, len(pieces), BATCH):
                batch = pieces[first : first + BATCH]
                for piece, text in zip(batch, self._decode(batch, rate), strict=True):
                    text_by_id[id(piece)] = text.strip()
        return [" ".join(text_by_id[id(piece)] for piece in pieces) for pieces in pieces_of_clips]

    def _decode(self, pieces: list[Tensor], rate: int) -> list[str]:
        """The text of each piece of one batch."""
        device = pieces[0].device
        arrays = [piece.cpu().numpy() for piece in pieces]
        logging = require("transformers", "WER", INSTALL).logging
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # transformers remarks on its defaults at every call.
        try:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
                model = on_device(self.model, device)
                features = self.extractor(arrays, sampling_rate=rate, return_tensors="pt").to(device)
                if model.config.is_encoder_decoder:
                    tokens = model.generate(**features, do_sample=False, num_beams=1, **self.options)
                    return self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
                return self.tokenizer.batch_decode(model(**features).logits.argmax(-1))
        finally:
            logging.set_verbosity(verbosity)


@functools.lru_cache(maxsize=2)
def _load(name: str, stamp: str) -> _Pretrained:
    """Load a model. `stamp` only makes the cache miss once a folder's files have changed."""
    transformers = require("transformers", "WER and CER", INSTALL)
    try:
        with loading():
            generates = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder
            model_class = transformers.AutoModelForSpeechSeq2Seq if generates else transformers.AutoModelForCTC
            model = model_class.from_pretrained(name).float().eval()
            # `AutoProcessor` would also load a language model that is saved with these, which greedy decoding ignores.
            extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            return _Pretrained(model, extractor, tokenizer, hub_commit(transformers, name))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"Cannot load the recogniser {name!r} ({cause}). Name a speech-recognition model of the Hugging Face hub, "
            "which must be reachable the first time, or its folder: --asr MODEL, or measure('wer', recognizer=MODEL)."
        ) from error


def _language_options(model: Any, name: str, language: str | None) -> dict[str, str]:
    """The arguments of `generate` that make a multilingual Whisper model transcribe, in this language if given."""
    generation_config = getattr(model, "generation_config", None)
    language_tokens = getattr(generation_config, "lang_to_id", None)
    is_english_only = getattr(generation_config, "is_multilingual", None) is False  # It may still list languages.
    codes_by_name = require("transformers.models.whisper.tokenization_whisper", "WER", INSTALL).TO_LANGUAGE_CODE
    code = codes_by_name.get(language.lower(), language.lower()) if language else language

    if is_english_only or not language_tokens:
        if code not in (None, "en"):
            raise InputError(f"{name} cannot be told a language. Leave it out, or choose a multilingual Whisper model.")
        return {}
    if not code:
        return {"task": "transcribe"}
    if f"<|{code}|>" not in language_tokens:
        raise InputError(f"{name} does not know the language {language!r}. Give a code such as 'en' or 'de'.")
    return {"task": "transcribe", "language": code}


def _pieces(clip: Tensor, rate: int) -> Iterator[Tensor]:
    """A long clip is cut in its quietest 0.2 s between 15 and 30 s, again and again. Digital silence is left out."""
    step = rate // 10  # The 0.2 s are two steps, and the cut falls between them. No piece is shorter than one step.
    longest = PIECE_SECONDS * rate
    while len(clip):
        cut = len(clip)
        if cut > longest:
            earliest = longest // 2
            latest = min(longest, len(clip) - rate)  # At least a second is left for the next piece.
            power = clip[earliest:latest].unfold(0, 2 * step, step).square().sum(-1)
            cut = earliest + (int(power.argmin()) + 1) * step
        piece, clip = clip[:cut], clip[cut:]
        if piece.any():
            yield torch.nn.functional.pad(piece, (0, max(step - cut, 0)))
