"""The keys of the dict that a step returns."""

import difflib
from collections.abc import Mapping
from typing import Any

from ..errors import InputError, warn

# The optional keys, with the other names that recipes commonly give them.
_OPTIONAL_KEYS = {
    "lengths": ("length", "len", "lens", "ilens", "wav_lens", "wav_len", "wav_lengths", "audio_lengths", "num_samples"),
    "mixture": ("mix", "mixtures", "noisy"),
    "ids": ("id", "utt_id", "utt_ids"),
    "sample_rate": ("sr", "fs", "rate", "sampling_rate"),
    "text": ("texts", "transcript", "transcripts"),
}


def check_keys(returned: Any, step: str, *, needs_reference: bool, needs_text: bool) -> None:
    """Refuse what lacks a signal, and warn of a key that is nearly an optional one."""
    required = ["estimate", "reference"] if needs_reference else ["estimate"]
    if not isinstance(returned, Mapping) or any(returned.get(key) is None for key in required):
        description = f"the keys {list(returned)}" if isinstance(returned, Mapping) else f"a {type(returned).__name__}"
        message = (
            f"ScoreCallback needs {step} to return a dict with {' and '.join(map(repr, required))} (and optionally "
            f"'lengths', 'mixture' and 'ids'), or None to score nothing. It returned {description}."
        )
        if needs_reference:
            message += " Without references, name metrics that need none, such as 'dnsmos'."
        raise InputError(message)

    unknown = [
        key for key in returned if isinstance(key, str) and key not in ("estimate", "reference", *_OPTIONAL_KEYS)
    ]
    if "lengths" not in returned and {"estimate_lengths", "reference_lengths"} <= set(unknown):
        warn(f"ScoreCallback ignores two keys of {step}. Return 'lengths': (estimate_lengths, reference_lengths).")
        unknown = [key for key in unknown if not key.endswith("_lengths")]
    for optional, other_names in _OPTIONAL_KEYS.items():
        if optional in returned or (optional == "text" and not needs_text):
            continue
        for key in unknown:
            if _is_nearly(key.lower(), optional, other_names):
                warn(f"{step} returns {key!r}, which ScoreCallback ignores. If it means {optional!r}, rename it.")


def _is_nearly(key: str, known: str, other_names: tuple[str, ...]) -> bool:
    is_misspelt = difflib.SequenceMatcher(None, key, known).ratio() >= 0.8
    return is_misspelt or key in other_names or key.endswith(f"_{known}")
