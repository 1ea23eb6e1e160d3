"""Signs that an item's error rate says more about its text or the recogniser than about its audio.

Each item is judged by its own transcript and text, so a warning never depends on the rest of the batch.
"""

import re

# These are the templates of `ItemWarning`s.
BLANK_TEXT = "The text of {} has no words, so every word that is heard counts as an error."
BLANK_REFERENCE = "No words are heard in the reference of {}, so every word in the estimate counts as an error."
LOOP = "The recogniser repeats itself on {}, and every repeat counts as an error."
LOOP_IN_REFERENCE = "The recogniser repeats itself on the reference of {}, and the repeats count as true text."
LONG_TRANSCRIPT = "The transcript of {} is over three times as long as its text, so one of the two may be wrong."
NO_WORD_BOUNDARIES = "The text of {} is Chinese or Japanese, where WER depends on how spaces are set. Use CER."

_REPEATS = re.compile(r"(.{1,200}?)\1{3,}")  # A syllable, a word or a sentence, at least four times in a row.
_HARMLESS_CHARACTERS = 60  # Speakers repeat themselves too, as in "no no no no", but only briefly.


def doubt_about(transcript: str, text: str, *, text_was_given: bool) -> str | None:
    """The warning that a normalised transcript and its text call for, if any.

    A text that was not given is the transcript of the reference, on which the recogniser may have failed as well.
    """
    if not text:
        return BLANK_TEXT if text_was_given else BLANK_REFERENCE
    repeats_in_text = _repeated_characters(text)
    if not text_was_given and repeats_in_text > _HARMLESS_CHARACTERS:
        return LOOP_IN_REFERENCE
    if _repeated_characters(transcript) > repeats_in_text + _HARMLESS_CHARACTERS:
        return LOOP
    if len(transcript) > max(3 * len(text), len(text) + _HARMLESS_CHARACTERS):
        return LONG_TRANSCRIPT
    return None


def _repeated_characters(text: str) -> int:
    """The length of the longest stretch that only repeats one thing."""
    return max((len(match[0]) for match in _REPEATS.finditer(text)), default=0)
