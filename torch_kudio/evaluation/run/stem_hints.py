"""Advice on stems that are not what their names say, from the audio of a few tracks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..audio import decoding
from ..audio.decoding import Audio
from ..audio.reading import added_up, read_all
from ..corpus.recordings import Corpus, Recording
from ..corpus.stems import MIXTURE, is_usual_stem
from ..settings import Settings

_TRACKS_TRIED = 2
_STEP = 7  # Energies are taken from one in so many samples.
_FAR_BETTER_DB = 3
_SUMS_UP_DB = 15  # Lossy coding leaves the sum of the stems about 25 dB from the mixture.

Thinned: TypeAlias = dict[str, np.ndarray]  # A track's thinned samples by stem.


def stem_hints(corpus: Corpus, settings: Settings) -> list[str]:
    """Hints from the tracks that have the most stems."""
    if not settings.stems:
        return []
    by_stem_count = sorted(corpus.recordings, key=lambda track: (track.reference.count(""), track.id))
    hints: dict[object, str] = {}  # By what each is about. The first track that shows it words it.
    for track in by_stem_count[:_TRACKS_TRIED]:
        for subject, hint in _hints_of_track(track, corpus, settings):
            hints.setdefault(subject, hint)
    return list(hints.values())


def _hints_of_track(track: Recording, corpus: Corpus, settings: Settings) -> Iterator[tuple[object, str]]:
    reference_paths = dict(zip(corpus.sources, track.reference, strict=True))
    references, rate = _read(reference_paths, settings)
    if len(references) < sum(map(bool, track.reference)) or not references:  # Their rows say what is wrong.
        return

    mixture, _ = _read({MIXTURE: track.further_references.get(MIXTURE, "")}, settings, rate)
    if mixture:
        fit = _fit(list(references.values()), [mixture[MIXTURE]])
        if fit < _SUMS_UP_DB:
            advice = (
                f"The references of {track.id} ({', '.join(references)}) do not add up to its mixture: their sum has "
                f"an SNR of {fit:.1f} dB. If a stem is missing, or one holds the others, their sums and SIR are wrong."
            )
            yield MIXTURE, advice

    for system, unscored in track.unscored.items():
        scored = dict(zip(corpus.stems_by_system[system], track.estimates[system], strict=True))
        estimates, _ = _read(scored | unscored, settings, rate)
        # A sum such as the accompaniment has no namesake to be confused with.
        for stem in [stem for stem in scored if stem in estimates and stem in references]:
            not_estimated = [name for name in references if name not in scored]
            not_scored = [name for name in unscored if name in estimates]
            hint = _better_pairing(stem, estimates, references, not_estimated, not_scored)
            further_parts = [name for name in not_estimated if not is_usual_stem(name)]
            if hint:
                yield (system, stem), f"{system}: on {track.id}, {hint}"
            elif stem == "other" and further_parts:
                advice = (
                    f"{system} has no {' or '.join(further_parts)}, which the references have. If those are in its "
                    f"other, give --stem other=other+{'+'.join(further_parts)}"
                )
                yield (system, stem), advice


def _better_pairing(
    stem: str, estimates: Thinned, references: Thinned, not_estimated: list[str], not_scored: list[str]
) -> str | None:
    """Try a stem against each other reference and against the rest's sum, and with its system's further stems added."""
    pairings = [([stem], [name]) for name in references if name != stem]
    if 0 < len(not_estimated) < len(references) - 1:  # Against the whole mixture, a poor estimate fits too.
        pairings.append(([stem], [stem, *not_estimated]))
    if not_scored:
        pairings.append(([stem, *not_scored], [stem]))

    def fit_of(pairing: tuple[list[str], list[str]]) -> float:
        estimate_names, reference_names = pairing
        return _fit([estimates[name] for name in estimate_names], [references[name] for name in reference_names])

    as_named = fit_of(([stem], [stem]))
    best = max(pairings, key=fit_of, default=None)
    if best is None or fit_of(best) < max(as_named, 0) + _FAR_BETTER_DB:
        return None
    estimate, reference = ("+".join(names) for names in best)
    by_name = "its namesake is silent" if as_named == -math.inf else f"{stem} fits its namesake at {as_named:.1f} dB"
    return (
        f"{estimate} fits the reference {reference} at {fit_of(best):.1f} dB, while {by_name}. "
        f"To score it so, give --stem {estimate}={reference}"
    )


def _read(paths: Mapping[str, str], settings: Settings, rate: int | None = None) -> tuple[Thinned, int | None]:
    """The stems that can be read and are at `rate`, or else at that of the first. Gives that rate too."""
    stems = {}
    for stem, path in paths.items():
        (audio,) = read_all((path,), settings)
        if isinstance(audio, Audio) and audio.rate == (rate or audio.rate):
            rate = audio.rate
            stems[stem] = decoding.as_float(audio.samples[:, ::_STEP]).mean(0, keepdims=True)
    return stems, rate


def _fit(estimates: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> float:
    """The SNR in dB of one sum against another."""
    time = max(samples.shape[-1] for samples in (*estimates, *references))
    reference = added_up(references, time)
    energy = float(np.square(reference).sum())
    error = float(np.square(added_up(estimates, time) - reference).sum())
    return 10 * math.log10(energy / max(error, 1e-12 * energy)) if energy else -math.inf
