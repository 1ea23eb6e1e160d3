"""A speech-recognition model of the Hugging Face hub or a folder, as a function from clips to texts."""

import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, require
from ..primitives import conversion

DEFAULT_MODEL = "openai/whisper-large-v3-turbo"
PIECE_SECONDS = 30
BATCH = 16
INSTALL = "'torch-kudio[asr]'"


class Recognizer:
    """Decodes greedily in float32, so that a clip's text depends neither on chance nor on the rest of its batch."""

    def __init__(self, model: str | os.PathLike[str], language: str | None) -> None:
        name = os.fspath(model)
        files = sorted(Path(name).glob("*")) if os.path.isdir(name) else []
        stamp = repr([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
        self.model, self.processor = _load(name, stamp)
        revision = (
            hashlib.sha256(stamp.encode()).hexdigest() if files else getattr(self.model.config, "_commit_hash", None)
        )
        self.about = name + (f"@{revision[:8]}" if revision else "") + (f" in {language}" if language else "")
        self.options = _language_options(self.model, name, language)

    def __call__(self, clips: Sequence[Tensor], sample_rate: int) -> list[str]:
        extractor = self.processor.feature_extractor
        conversion.require_converter(sample_rate, rate := extractor.sampling_rate)
        change = conversion.small_ratio(sample_rate, rate)
        pieces = [list(_pieces(conversion.convert(clip.float(), change), rate)) for clip in clips]
        # Padding changes what most models hear. Whisper's always hear 30 s.
        groups: dict[int, list[Tensor]] = {}
        for piece in (piece for own in pieces for piece in own):
            groups.setdefault(getattr(extractor, "n_samples", len(piece)), []).append(piece)
        texts: dict[int, str] = {}
        for batch in (
            group[first : first + BATCH] for group in groups.values() for first in range(0, len(group), BATCH)
        ):
            texts.update(zip(map(id, batch), self._decode(batch, rate), strict=True))
        return [" ".join(texts[id(piece)].strip() for piece in own) for own in pieces]

    def _decode(self, pieces: list[Tensor], rate: int) -> list[str]:
        device, logging = pieces[0].device, require("transformers", "WER", INSTALL).logging
        arrays, level = [piece.cpu().numpy() for piece in pieces], logging.get_verbosity()
        logging.set_verbosity_error()  # It remarks on its own defaults at every call.
        try:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
                model = self.model.to(device)
                features = self.processor.feature_extractor(arrays, sampling_rate=rate, return_tensors="pt").to(device)
                if model.config.is_encoder_decoder:
                    tokens = model.generate(**features, do_sample=False, num_beams=1, **self.options)
                    return self.processor.tokenizer.batch_decode(tokens, skip_special_tokens=True)
                return self.processor.tokenizer.batch_decode(model(**features).logits.argmax(-1))
        finally:
            logging.set_verbosity(level)


@functools.lru_cache(maxsize=2)
def _load(name: str, stamp: str) -> tuple[Any, Any]:
    transformers = require("transformers", "WER and CER", INSTALL)
    try:
        # Loading draws random numbers, and builds tensors that must outlive any inference mode.
        with torch.random.fork_rng([]), torch.inference_mode(False):
            generates = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder
            kind = transformers.AutoModelForSpeechSeq2Seq if generates else transformers.AutoModelForCTC
            return kind.from_pretrained(name).float().eval(), transformers.AutoProcessor.from_pretrained(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"Cannot load the recogniser {name!r} ({cause}). Name a speech-recognition model of the Hugging Face hub, "
            "which must be reachable the first time, or its folder: --asr MODEL, or measure('wer', recognizer=MODEL)."
        ) from error


def _language_options(model: Any, name: str, language: str | None) -> dict[str, str]:
    known = getattr(getattr(model, "generation_config", None), "lang_to_id", None)
    codes = require("transformers.models.whisper.tokenization_whisper", "WER", INSTALL).TO_LANGUAGE_CODE
    code = language and codes.get(language.lower(), language.lower())
    if not known and code not in (None, "en"):
        raise InputError(f"{name} cannot be told a language. Leave it out, or choose a multilingual Whisper model.")
    if known and code and f"<|{code}|>" not in known:
        raise InputError(f"{name} does not know the language {language!r}. Give a code such as 'en' or 'de'.")
    return {"task": "transcribe"} | ({"language": code} if code else {}) if known else {}


def _pieces(clip: Tensor, rate: int) -> Iterator[Tensor]:
    """A long clip is cut in its quietest 0.2 s between 15 and 30 s, again and again. Digital silence is left out."""
    while len(clip):
        cut, step = len(clip), rate // 10
        if cut > PIECE_SECONDS * rate:
            first = PIECE_SECONDS * rate // 2
            power = clip[first : min(PIECE_SECONDS * rate, cut - rate)].unfold(0, 2 * step, step).square().sum(-1)
            cut = first + (int(power.argmin()) + 1) * step
        if clip[:cut].any():
            yield torch.nn.functional.pad(clip[:cut], (0, max(step - cut, 0)))
        clip = clip[cut:]
