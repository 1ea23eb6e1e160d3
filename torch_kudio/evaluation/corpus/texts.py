"""Gives each recording its transcript, from a manifest's `text` column or by the names of those in `transcripts`."""

import os
import re
from collections import Counter
from collections.abc import Collection

from ...errors import InputError
from ..text import listed
from .listing import AUDIO_SUFFIXES, MEDIA_SUFFIXES
from .manifest import Manifest
from .names import Key
from .recordings import Corpus
from .transcripts import Texts as Texts
from .transcripts import Transcript, list_transcripts, read_transcripts

_MICROPHONE = re.compile(r"_mic\d+$", re.IGNORECASE)  # VCTK 0.92 has one text for `x_mic1` and `x_mic2`.


def add_texts(corpus: Corpus, texts: Texts | None, manifest: Manifest | None, key: Key) -> None:
    """Give the recordings their transcripts: from `texts` if it is given, or else from the manifest's `text` column."""
    if texts is None:
        if manifest and "text" in manifest.headings:
            for recording, row in zip(corpus.recordings, manifest.rows.values(), strict=True):
                recording.text = row["text"]
        return

    transcripts = list_transcripts(texts)
    transcripts_by_key = _index(transcripts, key)
    ids = [recording.id for recording in corpus.recordings]
    key_of_id = _match_with_any_microphone(ids, transcripts_by_key.keys(), key)
    if not key_of_id:
        names = listed([transcript.name for transcript in transcripts]) or "there are none"
        raise InputError(
            f"No name among the texts ({names}) matches a file ({listed(ids)}). Texts are .txt files that are named "
            "like the audio, lines with a name and its text, or a table with the headings id (or path) and text."
        )

    needed = [transcript for text_key in key_of_id.values() for transcript in transcripts_by_key[text_key]]
    text_of = read_transcripts(needed)
    for recording in corpus.recordings:
        if recording.id in key_of_id:
            first, *others = transcripts_by_key[key_of_id[recording.id]]
            if any(text_of[other] != text_of[first] for other in others):
                raise InputError(f"There are two different texts for {first.name!r}. Remove one.")
            recording.text = text_of[first]


def _index(transcripts: list[Transcript], key: Key) -> dict[str, list[Transcript]]:
    """The transcripts that rank first under each key. A name with an audio extension also counts without it."""
    index: dict[str, list[Transcript]] = {}
    for transcript in sorted(transcripts, key=lambda transcript: transcript.rank):
        stem, suffix = os.path.splitext(transcript.name)
        is_audio = suffix.lower() in AUDIO_SUFFIXES or suffix.lower() in MEDIA_SUFFIXES
        for name in [transcript.name, stem] if is_audio else [transcript.name]:
            best = index.setdefault(key(name), [])
            if not best or best[0].rank == transcript.rank:
                best.append(transcript)
    return index


def _match_with_any_microphone(ids: list[str], text_keys: Collection[str], key: Key) -> dict[str, str]:
    """The key of each id's text. An id that has no text of its own is tried again without its microphone."""
    matches = _match(ids, text_keys, key)
    utterances = {recording_id: _MICROPHONE.sub("", recording_id) for recording_id in ids}
    retried = [recording_id for recording_id in ids if utterances[recording_id] != recording_id]
    if retried:
        shared_matches = _match(set(utterances.values()), text_keys, key)
        for recording_id in retried:
            if utterances[recording_id] in shared_matches:
                matches.setdefault(recording_id, shared_matches[utterances[recording_id]])
    return matches


def _match(ids: Collection[str], text_keys: Collection[str], key: Key) -> dict[str, str]:
    """The key of the first text that fits each id, if any does. The two may start from different folders.

    1. The text is named by the id, or by the id without its first folders.
    2. The two names end alike, and no other id or text has that ending. If the id's own folder has texts, that of
       another folder is not taken, as it may be another speaker's.
    """
    endings_of_ids = {recording_id: [key(ending) for ending in _endings(recording_id)] for recording_id in ids}
    id_counts = Counter(ending for endings in endings_of_ids.values() for ending in set(endings))
    texts_by_ending: dict[str, list[str]] = {}
    for text_key in text_keys:
        for ending in _endings(text_key):
            if id_counts[ending] == 1:
                texts_by_ending.setdefault(ending, []).append(text_key)

    folders_of_texts = {text_key.rpartition("/")[0] for text_key in text_keys} - {""}
    matches = {}
    for recording_id, endings in endings_of_ids.items():
        named = [ending for ending in endings if ending in text_keys]
        alike = [texts_by_ending[ending][0] for ending in endings if len(texts_by_ending.get(ending, ())) == 1]
        if endings[0].rpartition("/")[0] in folders_of_texts:
            alike = []
        if named or alike:
            matches[recording_id] = (named or alike)[0]
    return matches


def _endings(name: str) -> list[str]:
    """From `a/b/c` to `a/b/c`, `b/c` and `c`."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
