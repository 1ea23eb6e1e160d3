"""What is done to a transcript and to its true text before the two are compared."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from ..catalog.signatures import name_of
from ..errors import InputError, require
from .recognition import INSTALL

NormalizerLike: TypeAlias = str | Callable[[str], str]

_WHISPER_NORMALIZERS = "transformers.models.whisper.english_normalizer"

# Korean is not among these, because its spaces are part of the spelling.
_CHINESE_OR_JAPANESE = (
    "["
    "\u2e80-\u2fdf"  # Radicals.
    "\u3001-\u312f\u31a0-\u31ff"  # Punctuation, kana and bopomofo.
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han characters.
    "\uff61-\uff9f"  # Half-width kana.
    "]"
)
_SPACES_BESIDE_CHINESE_OR_JAPANESE = re.compile(rf"(?<={_CHINESE_OR_JAPANESE})\s+|\s+(?={_CHINESE_OR_JAPANESE})")


class Normalizer(NamedTuple):
    """A function from a text to a text, with the name that results record for it."""

    function: Callable[[str], str]
    name: str


def choose_normalizer(choice: NormalizerLike, spellings: Mapping[str, str]) -> Normalizer:
    """The normaliser for a name or a function. `spellings` is the recogniser's table of British words, or empty."""
    if callable(choice):
        return Normalizer(choice, name_of(choice))
    if choice == "basic":
        return Normalizer(_basic(), choice)
    if choice == "whisper_basic":
        return Normalizer(require(_WHISPER_NORMALIZERS, "WER and CER", INSTALL).BasicTextNormalizer(), choice)
    if choice == "english":
        function = require(_WHISPER_NORMALIZERS, "WER and CER", INSTALL).EnglishTextNormalizer(spellings)
        return Normalizer(function, "english with the spelling table" if spellings else choice)
    if choice == "none":
        return Normalizer(str, choice)
    raise InputError(
        f"The normalizer must be 'basic', 'whisper_basic', 'english', 'none' or a function, not {choice!r}."
    )


def join_chinese_and_japanese(text: str) -> str:
    """A text without the spaces beside Chinese and Japanese characters. Corpora add those, and recognisers do not."""
    return _SPACES_BESIDE_CHINESE_OR_JAPANESE.sub("", text)


def is_chinese_or_japanese(text: str) -> bool:
    """Whether most of a text's characters are Chinese or Japanese."""
    characters = "".join(text.split())
    return len(re.findall(_CHINESE_OR_JAPANESE, characters)) > len(characters) / 2


@functools.cache  # jiwer goes through all of Unicode to find the punctuation.
def _basic() -> Callable[[str], str]:
    remove_punctuation = require("jiwer", "WER and CER", INSTALL).RemovePunctuation()

    def normalize(text: str) -> str:
        text = unicodedata.normalize("NFKC", text).lower()
        return remove_punctuation(re.sub(r"[-/\u2010-\u2015]", " ", text))

    return normalize
